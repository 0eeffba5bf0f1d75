// What programs do with files. Stock Wasmtime gives the expected output.

#include "report.h"

static void describe(const char *path, int flags) {
    struct stat of;
    if (fstatat(AT_FDCWD, path, &of, flags) < 0) {
        printf("%s is: %s\n", path, error_name(errno));
    } else if (S_ISDIR(of.st_mode)) {
        printf("%s is: a directory\n", path);
    } else {
        printf("%s is: type %o, %lld bytes, %lld names\n", path, of.st_mode & S_IFMT,
               (long long)of.st_size, (long long)of.st_nlink);
    }
}

static void list(const char *path) {
    struct dirent **entries;
    int count = SHOW(scandir(path, &entries, NULL, alphasort));
    for (int at = 0; at < count; at++) printf("%s %d\n", entries[at]->d_name, entries[at]->d_type);
}

static void contents(void) {
    char data[64] = {0};
    int fd = OPEN(open("/file", O_RDWR | O_CREAT | O_EXCL, 0666));
    SHOW(write(fd, "hello, world", 12));
    SHOW(lseek(fd, 0, SEEK_CUR));
    SHOW(lseek(fd, -5, SEEK_END));
    SHOW(read(fd, data, sizeof data));
    puts(data);
    SHOW(read(fd, data, sizeof data));
    SHOW(lseek(fd, -100, SEEK_CUR));
    SHOW(pwrite(fd, "far", 3, 20));
    SHOW(pread(fd, data, 4, 1));
    puts(data);
    SHOW(pread(fd, data, 4, 1000));
    SHOW(lseek(fd, 0, SEEK_CUR));
    print_file("/file");
    SHOW(ftruncate(fd, 5));
    SHOW(ftruncate(fd, 8));
    SHOW(fsync(fd));
    SHOW(fdatasync(fd));
    SHOW(posix_fadvise(fd, 0, 8, POSIX_FADV_WILLNEED));
    print_file("/file");

    SHOW(fcntl(fd, F_SETFL, O_APPEND));
    SHOW(fcntl(fd, F_GETFL) & (O_APPEND | O_ACCMODE));
    SHOW(lseek(fd, 0, SEEK_SET));
    SHOW(write(fd, "end", 3));
    SHOW(lseek(fd, 0, SEEK_CUR));
    SHOW(fcntl(fd, F_SETFL, 0));
    SHOW(lseek(fd, 0, SEEK_SET));
    SHOW(write(fd, "H", 1));
    int log = OPEN(open("/file", O_WRONLY | O_APPEND));
    SHOW(write(log, "!", 1));
    SHOW(read(log, data, 1));
    print_file("/file");

    SHOW(link("/file", "/kept"));
    SHOW(unlink("/file"));
    SHOW(pread(fd, data, 5, 0));
    SHOW(close(fd));
    SHOW(close(fd));
    SHOW(read(fd, data, 1));
    put("/emptied", "something");
    SHOW(write(open("/emptied", O_RDONLY), "x", 1));
    OPEN(open("/emptied", O_WRONLY | O_TRUNC));
    describe("/emptied", 0);

    FILE *big = fopen("/big", "w+");
    for (int line = 0; line < 50000; line++) fprintf(big, "line %d\n", line);
    rewind(big);
    unsigned sum = 0;
    for (int byte; (byte = getc(big)) != EOF;) sum = sum * 31 + byte;
    printf("%u after %ld bytes\n", sum, ftell(big));
}

static void names(void) {
    char text[16] = {0}, too_long[300] = {0};
    SHOW(mkdir("/a", 0777));
    SHOW(mkdir("/a", 0777));
    SHOW(mkdir("/a/b/c", 0777));
    SHOW(mkdir("/a/b/", 0777));
    put("/a/b/one", "1");
    put("/a/tw\xc3\xb6", "22");
    OPEN(open("/a/b/one", O_WRONLY | O_CREAT | O_EXCL, 0666));
    OPEN(open("/a/b/one/", O_RDONLY));
    OPEN(open("/a/b/one/x", O_RDONLY));
    OPEN(open("/a/b/one", O_RDONLY | O_DIRECTORY));
    OPEN(open("/a", O_WRONLY));
    OPEN(open("/a/none", O_RDONLY));
    OPEN(open(memset(too_long, 'n', 299), O_WRONLY | O_CREAT, 0666));
    print_file("/a/./b/../b//one");

    SHOW(symlink("b/one", "/a/link"));
    SHOW(symlink("b/one", "/a/link"));
    SHOW(symlink("nowhere", "/a/dangling"));
    SHOW(symlink("loop", "/a/loop"));
    SHOW(readlink("/a/link", text, sizeof text));
    SHOW(readlink("/a/dangling", text, 3));
    puts(text);
    SHOW(readlink("/a/b", text, sizeof text));
    OPEN(open("/a/link", O_RDONLY | O_NOFOLLOW));
    SHOW(link("/a/b/one", "/a/hard"));
    SHOW(link("/a/b", "/a/hard-dir"));
    SHOW(link("/a/b/one", "/a/link"));
    const char *paths[] = {"/a", "/a/link", "/a/dangling", "/a/loop", "/a/hard", "/a/b/one/"};
    for (int at = 0; at < 6; at++) describe(paths[at], 0), describe(paths[at], AT_SYMLINK_NOFOLLOW);
    struct stat one, hard, dir;
    MUST(stat("/a/b/one", &one) | fstat(open("/a/hard", O_RDONLY), &hard) | stat("/a", &dir));
    SHOW(one.st_ino == hard.st_ino && one.st_dev == hard.st_dev);
    SHOW(one.st_ino == dir.st_ino);
    list("/a");

    int b = OPEN(open("/a/b", O_RDONLY | O_DIRECTORY));
    SHOW(rename("/a/b", "/a/b/inside"));
    SHOW(rename("/a/b", "/a/hard"));
    SHOW(rename("/a/hard", "/a/b"));
    SHOW(rename("/a/none", "/a/other"));
    SHOW(rename("/a/b", "/moved"));
    OPEN(openat(b, "one", O_RDONLY));
    SHOW(mkdirat(b, "made", 0777));
    SHOW(renameat(b, "one", AT_FDCWD, "/a/tw\xc3\xb6"));
    SHOW(rmdir("/moved"));
    SHOW(rmdir("/a/hard"));
    SHOW(unlink("/moved"));
    SHOW(unlink("/a/link"));
    SHOW(unlinkat(b, "made", AT_REMOVEDIR));
    list("/a");
    list("/moved");

    MUST(mkdir("/wide", 0777));
    for (int at = 0; at < 300; at++) put(numbered("/wide/entry-", at), "");
    list("/wide");
}

static void times(void) {
    struct stat of;
    put("/file", "");
    MUST(symlink("file", "/link"));
    SHOW(utimensat(AT_FDCWD, "/link", (struct timespec[]){{1000, 1}, {2000, 999999999}}, 0));
    SHOW(utimensat(AT_FDCWD, "/link", (struct timespec[]){{5, 0}, {6, 7}}, AT_SYMLINK_NOFOLLOW));
    MUST(lstat("/link", &of));
    printf("%lld.%09ld\n", of.st_mtim.tv_sec, of.st_mtim.tv_nsec);
    int fd = open("/file", O_RDWR);
    RAW(__wasi_fd_filestat_set_times(fd, 3000000000004, 0, __WASI_FSTFLAGS_ATIM));
    MUST(fstat(fd, &of));
    printf("%lld.%09ld\n", of.st_atim.tv_sec, of.st_atim.tv_nsec);
    printf("%lld.%09ld\n", of.st_mtim.tv_sec, of.st_mtim.tv_nsec);
    RAW(__wasi_fd_filestat_set_times(fd, 0, 0, __WASI_FSTFLAGS_MTIM | __WASI_FSTFLAGS_MTIM_NOW));
    RAW(__wasi_fd_filestat_set_times(fd, 0, 0, __WASI_FSTFLAGS_MTIM_NOW));
    MUST(fstat(fd, &of));
    SHOW(of.st_mtim.tv_sec > 1600000000);
}

static void wait_for(const __wasi_subscription_t *list, int count) {
    __wasi_event_t events[4];
    __wasi_size_t ready = 0;
    RAW(__wasi_poll_oneoff(list, events, count, &ready));
    for (int at = 0; at < count; at++)
        for (__wasi_event_t *event = events; event < events + ready; event++)
            if (event->userdata == list[at].userdata)
                printf("%llu: type %d, error %d\n", event->userdata, event->type, event->error);
}

static void streams(void) {
    char data[16] = {0};
    struct stat of;
    put("/file", "text");
    int fd = open("/file", O_RDONLY), moved = open("/file", O_RDONLY);
    __wasi_subscription_t soon = {7, {__WASI_EVENTTYPE_CLOCK, {.clock = {1, 1000000}}}};
    __wasi_subscription_t never = {0, {__WASI_EVENTTYPE_CLOCK, {.clock = {1, 3600000000000}}}};
    __wasi_subscription_t file = {1, {__WASI_EVENTTYPE_FD_READ, {.fd_read = {fd}}}};
    __wasi_subscription_t input = {2, {__WASI_EVENTTYPE_FD_READ, {.fd_read = {moved}}}};
    wait_for((__wasi_subscription_t[]){never, soon}, 2);
    wait_for((__wasi_subscription_t[]){never, file}, 2);
    wait_for(&file, 1);

    SHOW(read(0, data, 3));
    SHOW(fstat(1, &of));
    SHOW(isatty(1));
    SHOW(lseek(1, 0, SEEK_SET));
    RAW(__wasi_fd_renumber(0, moved));
    RAW(__wasi_fd_renumber(0, moved));
    SHOW(read(0, data, 1));
    wait_for((__wasi_subscription_t[]){never, input}, 2);
    SHOW(read(moved, data + 3, 12));
    puts(data);

    fflush(stdout);
    MUST(-__wasi_fd_renumber(open("/output", O_WRONLY | O_CREAT, 0666), 1));
    puts("this goes to a file");
}

static void many_open(void) {
    static int fds[1000];
    int right = 0;
    for (int at = 0; at < 1000; at++) MUST(fds[at] = open(numbered("/", at), O_RDWR | O_CREAT, 0666));
    for (int at = 0; at < 1000; at++) MUST(write(fds[at], &at, sizeof at));
    for (int at = 0, found; at < 1000; at++) {
        right += pread(fds[at], &found, sizeof found, 0) == sizeof found && found == at;
        MUST(close(fds[at]));
    }
    printf("%d files were open\n", right);
}

int main(int argc, char **argv) {
    CASE(contents);
    CASE(names);
    CASE(times);
    CASE(streams);
    CASE(many_open);
    return 2;
}
