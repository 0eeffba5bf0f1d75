// Serves the C library's calls on files from preview 3, by the canonical ABI, so that the same programs run on it.
// Wasmtime's adapter keeps the standard streams, the clocks and the arguments.

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <wasi/api.h>

#define FROM(module, name) __attribute__((import_module(module), import_name(name)))
#define TYPES(name) FROM("wasi:filesystem/types@0.3.0", name)
#define METHOD3(name) TYPES("[method]descriptor." name)
#define OF_READ(name) TYPES(name "[method]descriptor.read-via-stream")
#define OF_WRITE(name) TYPES(name "[method]descriptor.write-via-stream")
#define OF_LIST(name) TYPES(name "[method]descriptor.read-directory")
#define CALL(name) int32_t __imported_wasi_snapshot_preview1_##name
#define TRY(call) do { int error = (call); if (error) return error; } while (0)

typedef uint32_t u32;
typedef uint64_t u64;
typedef const char *text;
typedef struct { u32 reader, outcome; } stream;
typedef struct { uint8_t type, unused[15]; text name; u32 len; } entry;
typedef struct { uint8_t is_some; int64_t seconds; u32 nanoseconds; } instant;
typedef struct { uint8_t type, unused[15]; u64 links, size; instant times[3]; } status3;

// Each call leaves its result here. The first byte is 1 for an error.
static union { uint8_t byte[128]; u32 word[32]; u64 wide[16]; } result;

FROM("wasi:filesystem/preopens@0.3.0", "get-directories") void p3_get_directories(void *);
TYPES("[resource-drop]descriptor") void p3_drop(u32);
METHOD3("open-at") void p3_open_at(u32, int, text, u32, int, int, void *);
METHOD3("stat") void p3_stat(u32, void *);
METHOD3("stat-at") void p3_stat_at(u32, int, text, u32, void *);
METHOD3("metadata-hash") void p3_hash(u32, void *);
METHOD3("metadata-hash-at") void p3_hash_at(u32, int, text, u32, void *);
METHOD3("set-size") void p3_set_size(u32, u64, void *);
METHOD3("set-times") void p3_set_times(u32, int, u64, u32, int, u64, u32, void *);
METHOD3("set-times-at") void p3_set_times_at(u32, int, text, u32, int, u64, u32, int, u64, u32, void *);
METHOD3("sync") void p3_sync(u32, void *);
METHOD3("sync-data") void p3_sync_data(u32, void *);
METHOD3("advise") void p3_advise(u32, u64, u64, int, void *);
METHOD3("create-directory-at") void p3_mkdir(u32, text, u32, void *);
METHOD3("remove-directory-at") void p3_rmdir(u32, text, u32, void *);
METHOD3("unlink-file-at") void p3_unlink(u32, text, u32, void *);
METHOD3("readlink-at") void p3_readlink(u32, text, u32, void *);
METHOD3("symlink-at") void p3_symlink(u32, text, u32, text, u32, void *);
METHOD3("rename-at") void p3_rename(u32, text, u32, u32, text, u32, void *);
METHOD3("link-at") void p3_link(u32, int, text, u32, u32, text, u32, void *);
METHOD3("read-via-stream") void p3_read_via(u32, u64, stream *);
METHOD3("write-via-stream") u32 p3_write_via(u32, u32, u64);
METHOD3("append-via-stream") u32 p3_append_via(u32, u32);
METHOD3("read-directory") void p3_list(u32, stream *);
OF_READ("[async-lower][stream-read-0]") u32 read_bytes(u32, void *, u32);
OF_READ("[stream-cancel-read-0]") u32 cancel_read(u32);
OF_READ("[stream-drop-readable-0]") void drop_bytes(u32);
OF_READ("[async-lower][future-read-1]") u32 read_outcome(u32, void *);
OF_READ("[future-drop-readable-1]") void drop_outcome(u32);
OF_WRITE("[stream-new-0]") u64 new_bytes(void);
OF_WRITE("[async-lower][stream-write-0]") u32 write_bytes(u32, const void *, u32);
OF_WRITE("[stream-drop-writable-0]") void drop_writer(u32);
OF_LIST("[async-lower][stream-read-0]") u32 read_entries(u32, entry *, u32);
OF_LIST("[stream-drop-readable-0]") void drop_entries(u32);
FROM("$root", "[waitable-set-new]") u32 new_set(void);
FROM("$root", "[waitable-join]") void join_set(u32, u32);
FROM("$root", "[waitable-set-wait]") u32 wait_set(u32, u32 *);
FROM("wasi_snapshot_preview1", "fd_write") int32_t write_stdio(int32_t, const void *, u32, u32 *);

__attribute__((export_name("cabi_realloc")))
void *cabi_realloc(void *old, u32 old_size, u32 align, u32 size) {
    return size ? realloc(old, size) : (void *)align;
}

int __main_void(void);

__attribute__((export_name("wasi:cli/run@0.3.0#run"))) int run(void) {
    int status = __main_void();
    fflush(NULL);
    return status != 0;
}

// `at` is where the error's code lies, which depends on the alignment of the result.
static int error_at(int at) {
    static const int numbers[] = {
        EACCES, EALREADY, EBADF, EBUSY, EDEADLK, EDQUOT, EEXIST, EFBIG, EILSEQ, EINPROGRESS, EINTR,
        EINVAL, EIO, EISDIR, ELOOP, EMLINK, EMSGSIZE, ENAMETOOLONG, ENODEV, ENOENT, ENOLCK, ENOMEM,
        ENOSPC, ENOTDIR, ENOTEMPTY, ENOTRECOVERABLE, ENOTSUP, ENOTTY, ENXIO, EOVERFLOW, EPERM, EPIPE,
        EROFS, ESPIPE, ETXTBSY, EXDEV, EIO,
    };
    return result.byte[0] ? numbers[result.byte[at]] : 0;
}

#define ANSWER(at, call, ...) (call(__VA_ARGS__, &result), error_at(at))

// The code of a finished read or write: its count times 16, plus 1 if the other end has gone.
static u32 awaited(u32 end, u32 code) {
    static u32 set;
    u32 event[2];
    if (code != -1) return code;
    join_set(end, set = set ?: new_set());
    wait_set(set, event);
    join_set(end, 0);
    return event[1];
}

static int outcome_of(u32 future) {
    awaited(future, read_outcome(future, &result));
    drop_outcome(future);
    return error_at(4);
}

static struct open3 { u32 handle, name_len; text name; int is_dir, flags; u64 rights, offset; } opened3[2048];

static struct open3 *find(u32 fd) {
    static int has_preopens;
    if (!has_preopens++) {
        p3_get_directories(&result);
        for (u32 at = 0, *item = (u32 *)result.word[0]; at < result.word[1]; at++, item += 3)
            opened3[3 + at] = (struct open3){item[0], item[2], (text)item[1], 1, 0, -1};
    }
    return fd < 2048 && opened3[fd].handle ? &opened3[fd] : NULL;
}

#define OPENED(name, fd) struct open3 *name = find(fd); if (!name) return EBADF
#define PATH(path) (text)path, path##_len

static const uint8_t file_types[] = {1, 2, 3, 0, 7, 4, 6, 0};

static void convert_status(__wasi_filestat_t *to) {
    status3 *of = (status3 *)&result.wide[1];
    u64 times[3];
    for (int at = 0; at < 3; at++) times[at] = of->times[at].seconds * 1000000000 + of->times[at].nanoseconds;
    *to = (__wasi_filestat_t){1, 0, file_types[of->type], of->links, of->size, times[0], times[1], times[2]};
}

CALL(fd_prestat_get)(u32 fd, __wasi_prestat_t *to) {
    OPENED(dir, fd);
    *to = (__wasi_prestat_t){0, {{dir->name_len}}};
    return dir->name ? 0 : EBADF;
}

CALL(fd_prestat_dir_name)(u32 fd, char *to, u32 len) { return memcpy(to, find(fd)->name, len), 0; }

CALL(fd_fdstat_get)(u32 fd, __wasi_fdstat_t *to) {
    OPENED(file, fd);
    *to = (__wasi_fdstat_t){file->is_dir ? 3 : 4, file->flags, file->rights, -1};
    return 0;
}

CALL(fd_fdstat_set_flags)(u32 fd, int flags) { return find(fd)->flags = flags, 0; }

CALL(path_open)(u32 fd, int lookup, text path, u32 path_len, int how, u64 rights, u64 inheriting, int flags, u32 *to) {
    OPENED(dir, fd);
    int access = !!(rights & __WASI_RIGHTS_FD_READ) | !!(rights & __WASI_RIGHTS_FD_WRITE) << 1;
    TRY(ANSWER(4, p3_open_at, dir->handle, lookup, PATH(path), how, access));
    for (*to = 3; opened3[*to].handle;) ++*to;
    opened3[*to] = (struct open3){result.word[1], 0, NULL, !!(how & __WASI_OFLAGS_DIRECTORY), flags, rights};
    return 0;
}

CALL(fd_close)(u32 fd) {
    OPENED(file, fd);
    p3_drop(file->handle);
    return file->handle = 0;
}

CALL(fd_filestat_get)(u32 fd, __wasi_filestat_t *to) {
    OPENED(file, fd);
    TRY(ANSWER(8, p3_stat, file->handle));
    convert_status(to);
    TRY(ANSWER(8, p3_hash, file->handle));
    return to->ino = result.wide[1], 0;
}

CALL(path_filestat_get)(u32 fd, int lookup, text path, u32 path_len, __wasi_filestat_t *to) {
    TRY(ANSWER(8, p3_stat_at, find(fd)->handle, lookup, PATH(path)));
    convert_status(to);
    TRY(ANSWER(8, p3_hash_at, find(fd)->handle, lookup, PATH(path)));
    return to->ino = result.wide[1], 0;
}

// `which` has a bit for a given time, and one above it for the present.
#define TIME(time, which) ((which) & 1 ? 2 : (which) >> 1 & 1), (time) / 1000000000, (time) % 1000000000

CALL(fd_filestat_set_times)(u32 fd, u64 accessed, u64 modified, int which) {
    if (which & which >> 1 & 5) return EINVAL;
    return ANSWER(4, p3_set_times, find(fd)->handle, TIME(accessed, which), TIME(modified, which >> 2));
}

CALL(path_filestat_set_times)(u32 fd, int lookup, text path, u32 path_len, u64 accessed, u64 modified, int which) {
    return ANSWER(4, p3_set_times_at, find(fd)->handle, lookup, PATH(path), TIME(accessed, which),
                  TIME(modified, which >> 2));
}

CALL(fd_filestat_set_size)(u32 fd, u64 size) { return ANSWER(4, p3_set_size, find(fd)->handle, size); }
CALL(fd_sync)(u32 fd) { return ANSWER(4, p3_sync, find(fd)->handle); }
CALL(fd_datasync)(u32 fd) { return ANSWER(4, p3_sync_data, find(fd)->handle); }
CALL(fd_advise)(u32 fd, u64 at, u64 len, int advice) { return ANSWER(4, p3_advise, find(fd)->handle, at, len, advice); }
CALL(path_create_directory)(u32 fd, text path, u32 path_len) { return ANSWER(4, p3_mkdir, find(fd)->handle, PATH(path)); }
CALL(path_remove_directory)(u32 fd, text path, u32 path_len) { return ANSWER(4, p3_rmdir, find(fd)->handle, PATH(path)); }
CALL(path_unlink_file)(u32 fd, text path, u32 path_len) { return ANSWER(4, p3_unlink, find(fd)->handle, PATH(path)); }

CALL(path_symlink)(text target, u32 target_len, u32 fd, text path, u32 path_len) {
    return ANSWER(4, p3_symlink, find(fd)->handle, PATH(target), PATH(path));
}

CALL(path_rename)(u32 fd, text from, u32 from_len, u32 to_fd, text to, u32 to_len) {
    return ANSWER(4, p3_rename, find(fd)->handle, PATH(from), find(to_fd)->handle, PATH(to));
}

CALL(path_link)(u32 fd, int lookup, text from, u32 from_len, u32 to_fd, text to, u32 to_len) {
    return ANSWER(4, p3_link, find(fd)->handle, lookup, PATH(from), find(to_fd)->handle, PATH(to));
}

CALL(path_readlink)(u32 fd, text path, u32 path_len, char *to, u32 len, u32 *count) {
    TRY(ANSWER(4, p3_readlink, find(fd)->handle, PATH(path)));
    memcpy(to, (text)result.word[1], *count = result.word[2] < len ? result.word[2] : len);
    return 0;
}

// Like Wasmtime's adapter, these use only the first buffer that has room.
static const __wasi_iovec_t *first(const __wasi_iovec_t *list, u32 len) {
    while (len > 1 && !list->buf_len) list++, len--;
    return list;
}

CALL(fd_pread)(u32 fd, const __wasi_iovec_t *list, u32 len, u64 offset, u32 *count) {
    OPENED(file, fd);
    stream from;
    list = first(list, len);
    p3_read_via(file->handle, offset, &from);
    *count = awaited(from.reader, read_bytes(from.reader, list->buf, list->buf_len)) >> 4;
    drop_bytes(from.reader);
    return outcome_of(from.outcome);
}

static int write3(struct open3 *file, const __wasi_iovec_t *data, int appends, u64 offset, u32 *count) {
    u64 ends = new_bytes();
    u32 writer = ends >> 32, code = 0;
    u32 outcome = appends ? p3_append_via(file->handle, ends) : p3_write_via(file->handle, ends, offset);
    for (*count = 0; *count < data->buf_len && code % 16 == 0; *count += code >> 4)
        code = awaited(writer, write_bytes(writer, data->buf + *count, data->buf_len - *count));
    drop_writer(writer);
    int error = outcome_of(outcome);
    return *count ? 0 : error;
}

CALL(fd_pwrite)(u32 fd, const __wasi_iovec_t *list, u32 len, u64 offset, u32 *count) {
    return write3(find(fd), first(list, len), 0, offset, count);
}

CALL(fd_read)(u32 fd, const __wasi_iovec_t *list, u32 len, u32 *count) {
    OPENED(file, fd);
    TRY(__imported_wasi_snapshot_preview1_fd_pread(fd, list, len, file->offset, count));
    return file->offset += *count, 0;
}

CALL(fd_seek)(u32 fd, int64_t distance, int whence, u64 *to) {
    OPENED(file, fd);
    __wasi_filestat_t of;
    if (whence == __WASI_WHENCE_END) TRY(__wasi_fd_filestat_get(fd, &of));
    distance += whence == __WASI_WHENCE_END ? of.size : whence == __WASI_WHENCE_CUR ? file->offset : 0;
    return distance < 0 ? EINVAL : (*to = file->offset = distance, 0);
}

CALL(fd_tell)(u32 fd, u64 *to) { return __wasi_fd_seek(fd, 0, __WASI_WHENCE_CUR, to); }

CALL(fd_write)(u32 fd, const __wasi_iovec_t *list, u32 len, u32 *count) {
    if (fd < 3) return write_stdio(fd, list, len, count);
    OPENED(file, fd);
    int appends = file->flags & __WASI_FDFLAGS_APPEND;
    TRY(write3(file, first(list, len), appends, file->offset, count));
    file->offset += *count;
    return appends ? __wasi_fd_seek(fd, 0, __WASI_WHENCE_END, &file->offset) : 0;
}

// It lists from the start each time, a few entries at once.
CALL(fd_readdir)(u32 fd, char *to, u32 len, u64 cookie, u32 *used) {
    stream from;
    entry some[7];
    u32 code = 0;
    u64 next = 0;
    p3_list(find(fd)->handle, &from);
    for (*used = 0; code % 16 == 0 && *used < len;) {
        code = awaited(from.reader, read_entries(from.reader, some, 7));
        for (entry *one = some; one < some + (code >> 4); one++) {
            struct { __wasi_dirent_t head; char name[256]; } whole = {{++next, 1, one->len, file_types[one->type]}};
            u32 size = sizeof whole.head + one->len;
            memcpy(whole.name, one->name, one->len);
            if (next <= cookie) continue;
            memcpy(to + *used, &whole, size = size < len - *used ? size : len - *used);
            *used += size;
        }
    }
    drop_entries(from.reader);
    return outcome_of(from.outcome);
}
