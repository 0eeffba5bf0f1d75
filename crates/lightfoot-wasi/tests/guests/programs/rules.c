// Tries WASI's rules and the guest's limits. The first pre-opened directory is descriptor 3.

#include "report.h"

#define FOLLOW __WASI_LOOKUPFLAGS_SYMLINK_FOLLOW
#define READ __WASI_RIGHTS_FD_READ
#define WRITE __WASI_RIGHTS_FD_WRITE

static __wasi_fd_t fd;
static __wasi_size_t count;
static __wasi_filestat_t status;
static uint8_t data[4096];

// `up`, `absolute` and `sub/deep` are symlinks to the parent, which holds `secret` and `empty`.
static void escapes(void) {
    const char *ways[] = {"..", "sub/../..", "up", "absolute", "sub/deep", "/..", "../inside/.."};
    for (int at = 0; at < 7; at++) {
        char secret[64], empty[64], new[64];
        sprintf(secret, "%s/secret", ways[at]);
        sprintf(empty, "%s/empty", ways[at]);
        sprintf(new, "%s/new", ways[at]);
        RAW(__wasi_path_open(3, FOLLOW, ways[at], 0, READ, 0, 0, &fd));
        RAW(__wasi_path_open(3, FOLLOW, secret, 0, READ, 0, 0, &fd));
        RAW(__wasi_path_open(3, 0, new, __WASI_OFLAGS_CREAT, WRITE, 0, 0, &fd));
        RAW(__wasi_path_filestat_get(3, 0, secret, &status));
        RAW(__wasi_path_filestat_set_times(3, 0, secret, 0, 0, __WASI_FSTFLAGS_MTIM));
        RAW(__wasi_path_readlink(3, secret, data, sizeof data, &count));
        RAW(__wasi_path_create_directory(3, new));
        RAW(__wasi_path_remove_directory(3, empty));
        RAW(__wasi_path_unlink_file(3, secret));
        RAW(__wasi_path_symlink("file", 3, new));
        RAW(__wasi_path_rename(3, secret, 3, "taken"));
        RAW(__wasi_path_rename(3, "file", 3, new));
        RAW(__wasi_path_link(3, 0, secret, 3, "taken"));
        RAW(__wasi_path_link(3, 0, "file", 3, new));
    }
    RAW(__wasi_path_symlink("/", 3, "root"));
    RAW(__wasi_path_readlink(3, "absolute", data, sizeof data, &count));
    MUST(-__wasi_path_symlink("../new", 3, "planted"));
    RAW(__wasi_path_open(3, FOLLOW, "planted", __WASI_OFLAGS_CREAT, WRITE, 0, 0, &fd));
    MUST(-__wasi_path_open(3, 0, "sub", __WASI_OFLAGS_DIRECTORY, 0, 0, 0, &fd));
    RAW(__wasi_path_filestat_get(fd, 0, "../file", &status));
}

// With absolute symlinks allowed, in a directory that has `file` and `sub`, and whose parent has `secret` and `empty`.
static void absolute(void) {
    const char *targets[] = {"/", "/..", "//sub/../../..", "/up", "/sub/deep", "/absolute/../inside/.."};
    __wasi_fd_t sub;
    MUST(-__wasi_path_open(3, 0, "sub", __WASI_OFLAGS_DIRECTORY, 0, 0, 0, &sub));
    for (int at = 0; at < 6; at++) {
        MUST(-__wasi_path_symlink(targets[at], sub, "top"));
        RAW(__wasi_path_open(sub, FOLLOW, "top/secret", 0, READ, 0, 0, &fd));
        RAW(__wasi_path_filestat_get(3, 0, "sub/top/../secret", &status));
        RAW(__wasi_path_filestat_set_times(sub, 0, "top/secret", 0, 0, __WASI_FSTFLAGS_MTIM));
        RAW(__wasi_path_remove_directory(sub, "top/empty"));
        RAW(__wasi_path_unlink_file(sub, "top/../secret"));
        RAW(__wasi_path_rename(sub, "top/secret", 3, "taken"));
        RAW(__wasi_path_link(sub, FOLLOW, "top/secret", 3, "taken"));
        MUST(-__wasi_path_unlink_file(sub, "top"));
    }
    // Until a path meets an absolute symlink, the usual rule holds.
    RAW(__wasi_path_filestat_get(sub, 0, "../file", &status));
    RAW(__wasi_path_filestat_get(3, 0, "up/inside/absolute/file", &status));
    RAW(__wasi_path_filestat_get(3, 0, "/file", &status));
    RAW(__wasi_path_rename(3, "absolute/file", 3, "../taken"));

    MUST(symlink("/loop", "/loop") | symlink("/sub/new", "/dangling") | symlink("../absolute", "/sub/relative"));
    OPEN(open("/loop", O_RDONLY));
    put("/dangling", "made");
    SHOW(mkdir("/sub/relative/dir", 0777));
    SHOW(rename("/absolute/sub/new", "/sub/relative/dir/moved"));
    print_file("/absolute/../dir/moved");
    SHOW(readlink("/absolute/dangling", (char *)data, sizeof data));
    SHOW(rename("/absolute/", "/absolute/other"));
}

static void name_the_parent(void) {
    RAW(__wasi_path_create_directory(3, ".."));
    RAW(__wasi_path_remove_directory(3, "sub/../../"));
    RAW(__wasi_path_remove_directory(3, "up/"));
    RAW(__wasi_path_link(3, 0, "file", 3, ".."));
    MUST(-__wasi_path_symlink("../secret", 3, "planted"));
}

static void link_through_symlink(void) {
    MUST(-__wasi_path_symlink("../secret", 3, "planted"));
    RAW(__wasi_path_link(3, FOLLOW, "planted", 3, "taken"));
}

// `/ro` holds `file`, `sub/file` and `empty`, and `/rw` holds `file`.
static void read_only(void) {
    int file = open("/ro/file", O_RDONLY), sub = open("/ro/sub", O_RDONLY | O_DIRECTORY);
    print_file("/ro/sub/file");
    OPEN(open("/ro/file", O_WRONLY));
    OPEN(open("/ro/file", O_RDONLY | O_TRUNC));
    OPEN(open("/ro/new", O_RDONLY | O_CREAT, 0666));
    RAW(__wasi_path_open(sub, 0, "file", 0, WRITE, 0, 0, &fd));
    SHOW(unlinkat(sub, "file", 0));
    SHOW(mkdir("/ro/new", 0777));
    SHOW(rmdir("/ro/empty"));
    SHOW(symlink("file", "/ro/new"));
    SHOW(rename("/ro/file", "/ro/new"));
    SHOW(utimensat(AT_FDCWD, "/ro/file", (struct timespec[]){{1, 0}, {1, 0}}, 0));
    SHOW(futimens(file, (struct timespec[]){{1, 0}, {1, 0}}));
    SHOW(link("/rw/file", "/ro/new"));
    SHOW(link("/ro/file", "/rw/new"));
    SHOW(rename("/rw/file", "/ro/new"));
    SHOW(rename("/ro/file", "/rw/new"));
    SHOW(write(file, "x", 1));
    SHOW(ftruncate(file, 0));
}

static void bytes(void) {
    int file = open("/file", O_WRONLY | O_CREAT, 0666), pages = 0;
    while (write(file, data, sizeof data) == sizeof data && pages < 100000) pages++;
    printf("%s\n", error_name(errno));
    MUST(ftruncate(file, 0));
    printf("%d pages, then %ld\n", pages, pwrite(file, data, sizeof data, 0));
}

static void inodes(void) {
    int made = 0;
    while (mkdir(numbered("/", made), 0777) == 0 && made < 100000) made++;
    printf("%d, then %s\n", made, error_name(errno));
}

static void descriptors(void) {
    int opened = 0, last = -1, next;
    while ((next = open(numbered("/", opened), O_WRONLY | O_CREAT, 0666)) >= 0) opened++, last = next;
    printf("%d, then %s\n", opened, error_name(errno));
    MUST(close(last));
    OPEN(open("/0", O_RDONLY));
}

int main(int argc, char **argv) {
    CASE(escapes);
    CASE(absolute);
    CASE(link_through_symlink);
    CASE(name_the_parent);
    CASE(read_only);
    CASE(bytes);
    CASE(inodes);
    CASE(descriptors);
    return 2;
}
