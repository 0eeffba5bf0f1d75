// Where stock Wasmtime departs from POSIX, or cannot be asked.

#include "report.h"

static void remove_while_listing(void) {
    int seen = 0;
    MUST(mkdir("/dir", 0777));
    for (int at = 0; at < 600; at++) put(numbered("/dir/file-", at), "");
    DIR *dir = opendir("/dir");
    for (struct dirent *entry; (entry = readdir(dir));)
        if (entry->d_name[0] != '.') seen += unlinkat(dirfd(dir), entry->d_name, 0) == 0;
    printf("%d\n", seen);
    SHOW(rmdir("/dir"));
}

// Prints how many names lie before a place that was told, and how many after it.
static void seek_in_listing(void) {
    MUST(mkdir("/dir", 0777));
    for (int at = 0; at < 5000; at++) put(numbered("/dir/file-", at), "");
    for (int before = 100; before < 5000; before += 4500) {
        DIR *dir = opendir("/dir");
        int after = 0;
        for (int at = 0; at < before; at++) readdir(dir);
        long place = telldir(dir);
        while (readdir(dir)) {}
        for (seekdir(dir, place); readdir(dir);) after++;
        printf("%d\n", before + after);
    }
}

static void append_vector(void) {
    struct iovec out[] = {{"ab", 2}, {NULL, 0}, {"cde", 3}};
    SHOW(writev(open("/log", O_WRONLY | O_APPEND), out, 3));
}

static void departures(void) {
    char one[2], two[8];
    int fd = SHOW(open("/file", O_RDWR | O_CREAT | O_SYNC, 0666));
    struct iovec out[] = {{"ab", 2}, {NULL, 0}, {"cde", 3}}, in[] = {{one, 2}, {two, 8}};
    SHOW(writev(fd, out, 3));
    SHOW(preadv(fd, in, 2, 1));
    printf("%.2s %.2s\n", one, two);
    SHOW(posix_fallocate(fd, 0, 7));
    SHOW(fcntl(fd, F_SETFL, O_APPEND));
    SHOW(pwrite(fd, "A", 1, 0));
    print_file("/file");

    int dir = SHOW(open("/", O_RDONLY | O_DIRECTORY));
    SHOW(fsync(dir));
    SHOW(read(dir, one, 1));
    MUST(close(fd) | close(dir));
    SHOW(open("/\xff", O_WRONLY | O_CREAT, 0666));
    RAW(__wasi_sock_shutdown(4, __WASI_SDFLAGS_RD));
    RAW(__wasi_sock_shutdown(5, __WASI_SDFLAGS_RD));
}

static void mounts(void) {
    char data[3] = "abc";
    struct stat root, other;
    put("/file", "");
    SHOW(rename("/file", "/other/file"));
    SHOW(link("/file", "/other/file"));
    MUST(stat("/", &root) | stat("/other", &other));
    SHOW(root.st_dev == other.st_dev && root.st_ino == other.st_ino);
    SHOW(read(open("/other/zero", O_RDONLY), data, 2));
    SHOW(data[1]);
    SHOW(write(open("/other/null", O_WRONLY), data, 3));
    SHOW(write(open("/other/full", O_WRONLY), data, 3));
}

static void read_again_and_again(void) {
    int whole = 0;
    for (int round = 0; round < 2000; round++) {
        char data[8];
        int fd = open("/file", O_RDONLY);
        whole += fd >= 0 && read(fd, data, sizeof data) == 5 && close(fd) == 0;
    }
    printf("%d\n", whole);
}

int main(int argc, char **argv) {
    CASE(remove_while_listing);
    CASE(seek_in_listing);
    CASE(append_vector);
    CASE(departures);
    CASE(mounts);
    CASE(read_again_and_again);
    return 2;
}
