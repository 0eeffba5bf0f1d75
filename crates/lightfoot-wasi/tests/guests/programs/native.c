// Calls preview 2 itself, by the canonical ABI, for what the adapter cannot do or would not pass on.

#include "report.h"

#define IMPORT(interface, name) \
    __attribute__((import_module("wasi:" interface "@0.2.12"), import_name(name)))
#define METHOD(name) IMPORT("filesystem/types", "[method]descriptor." name)

typedef unsigned long word;
typedef unsigned long long wide;

// Each call leaves its result here. The first byte is 1 for an error.
static union { unsigned char byte[128]; word word[32]; wide wide[16]; } out;

IMPORT("filesystem/preopens", "get-directories") void get_directories(void *);
IMPORT("filesystem/types", "[resource-drop]descriptor") void drop(word);
IMPORT("filesystem/types", "[resource-drop]directory-entry-stream") void drop_listing(word);
IMPORT("filesystem/types", "[method]directory-entry-stream.read-directory-entry")
void next_entry(word, void *);
IMPORT("io/streams", "[method]input-stream.read") void stream_read(word, wide, void *);
IMPORT("io/streams", "[method]input-stream.blocking-read") void stream_wait(word, wide, void *);
IMPORT("io/streams", "[resource-drop]input-stream") void drop_stream(word);
METHOD("open-at") void open_at(word, int, const char *, word, int, int, void *);
METHOD("read") void read_at(word, wide, wide, void *);
METHOD("write") void write_at(word, const void *, word, wide, void *);
METHOD("read-via-stream") void read_via_stream(word, wide, void *);
METHOD("read-directory") void read_directory(word, void *);
METHOD("unlink-file-at") void unlink_at(word, const char *, word, void *);
METHOD("is-same-object") int is_same_object(word, word);

__attribute__((export_name("cabi_realloc")))
void *cabi_realloc(void *old, word old_size, word align, word size) {
    return size ? realloc(old, size) : (void *)align;
}

enum { CREATE = 1, READ = 1, WRITE = 2, HUGE = 64 << 20 };

static word root;

// `at` is where the error's code lies, which depends on the alignment of the result.
static int failed(const char *call, int at) {
    static const char *names[64] = {
        [3] = "bad-descriptor", [6] = "quota", [9] = "illegal-byte-sequence", [12] = "invalid",
        [14] = "is-directory", [18] = "name-too-long", [23] = "insufficient-space",
        [24] = "not-directory",
    };
    if (out.byte[0]) printf("%s: %s\n", call, names[out.byte[at]] ?: numbered("", out.byte[at]));
    return out.byte[0];
}

static word open_file(const char *path, int how, int flags) {
    open_at(root, 0, path, strlen(path), how, flags, &out);
    return failed("open-at", 4) ? 0 : out.word[1];
}

static void many_open(void) {
    static word files[1000];
    int right = 0;
    for (int at = 0; at < 1000; at++) files[at] = open_file(numbered("", at), CREATE, READ | WRITE);
    for (int at = 0; at < 1000; at++) write_at(files[at], &at, sizeof at, 0, &out);
    for (int at = 0; at < 1000; at++) {
        read_at(files[at], 100, 0, &out);
        right += !failed("read", 4) && out.word[2] == sizeof at && *(int *)out.word[1] == at;
        drop(files[at]);
    }
    printf("%d files were open\n", right);
}

static void objects(void) {
    word file = open_file("file", CREATE, READ | WRITE);
    write_at(file, "some text", 9, 0, &out);
    SHOW(is_same_object(file, open_file("file", 0, READ)));
    SHOW(is_same_object(file, root));
    read_at(file, 100, 9, &out);
    printf("%lu bytes, at the end: %d\n", out.word[2], out.byte[12]);
    read_directory(file, &out);
    failed("read-directory", 4);
    read_via_stream(root, 0, &out);
    failed("read-via-stream", 4);

    read_via_stream(file, 2, &out);
    word stream = out.word[1];
    drop(file);
    while (stream_wait(stream, 4, &out), !out.byte[0])
        printf("%.*s|", (int)out.word[2], (char *)out.word[1]);
    printf("closed: %d\n", out.byte[4]);
}

static void remove_while_listing(void) {
    int seen = 0;
    for (int at = 0; at < 600; at++) drop(open_file(numbered("file-", at), CREATE, WRITE));
    read_directory(root, &out);
    for (word listing = out.word[1]; next_entry(listing, &out), out.byte[0] || out.byte[4];) {
        if (failed("read-directory-entry", 4)) continue;
        unlink_at(root, (char *)out.word[3], out.word[4], &out);
        seen += !failed("unlink-file-at", 1);
    }
    printf("%d\n", seen);
}

// With room for one descriptor beside the root.
static void held(void) {
    word file = open_file("file", CREATE, READ);
    read_via_stream(file, 0, &out);
    word stream = out.word[1];
    drop(file);
    open_file("file", 0, READ);
    drop_stream(stream);

    read_directory(root, &out);
    word listing = out.word[1];
    read_directory(root, &out);
    failed("read-directory", 4);
    drop_listing(listing);
    SHOW(open_file("file", 0, READ) != 0);
}

static void lengths(void) {
    char *huge = memset(malloc(HUGE), 'a', HUGE);
    word file = open_file("file", CREATE, READ | WRITE);
    write_at(file, "text", 4, 0, &out);
    read_at(file, -1, 0, &out);
    printf("read: %lu\n", out.word[2]);
    read_via_stream(file, 0, &out);
    stream_read(out.word[1], -1, &out);
    printf("stream: %lu\n", out.word[2]);
    read_at(file, 1, -1, &out);
    failed("read", 4);
    open_at(root, 0, huge, HUGE, 0, READ, &out);
    failed("open-at", 4);
    write_at(file, huge, HUGE, 0, &out);
    SHOW(!out.byte[0] && out.wide[1] < HUGE);
}

static void bad_path(void) { open_at(root, 0, (char *)-8, 16, 0, READ, &out); }
static void bad_buffer(void) { write_at(root, &out, -1, 0, &out); }
static void bad_handle(void) { read_at(12345, 1, 0, &out); }

int main(int argc, char **argv) {
    // The linker makes each call of `cabi_realloc` flush the streams, which it may not do.
    setvbuf(stdout, NULL, _IONBF, 0);
    get_directories(&out);
    root = *(word *)out.word[0];
    CASE(many_open);
    CASE(objects);
    CASE(remove_while_listing);
    CASE(held);
    CASE(lengths);
    CASE(bad_path);
    CASE(bad_buffer);
    CASE(bad_handle);
    return 2;
}
