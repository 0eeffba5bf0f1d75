// `workloads NAME COUNT` repeats an operation through the C library, and prints the time in ns.
// `/data` holds 8 directories of 8 files, and `/tmp` is the guest's own.

#include <time.h>

#include "report.h"

static char shared[64][40], own[64][40];

static void look(int at) {
    struct stat of;
    MUST(stat(shared[at], &of));
}

static void open_close(int at) {
    int fd = open(shared[at], O_RDONLY);
    MUST(fd);
    MUST(close(fd));
}

static void create_unlink(int at) {
    int fd = open(own[at], O_WRONLY | O_CREAT | O_EXCL, 0666);
    MUST(fd);
    MUST(close(fd));
    MUST(unlink(own[at]));
}

static char data[1024];

static void fetch(int at) {
    look(at);
    int fd = open(shared[at], O_RDONLY);
    MUST(read(fd, data, sizeof data));
    MUST(close(fd));
}

static void copy(int at) {
    fetch(at);
    int fd = open(own[at], O_WRONLY | O_CREAT | O_EXCL, 0666);
    MUST(write(fd, data, sizeof data));
    MUST(close(fd));
    MUST(unlink(own[at]));
}

static long long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

int main(int argc, char **argv) {
    const char *names[] = {"stat", "open-close", "create-unlink", "fetch", "copy"};
    void (*steps[])(int) = {look, open_close, create_unlink, fetch, copy}, (*step)(int) = NULL;
    for (int at = 0; at < 5; at++)
        if (!strcmp(argv[1], names[at])) step = steps[at];
    for (int at = 0; at < 64; at++) {
        sprintf(shared[at], "/data/src/module-%d/file-%d.txt", at / 8, at % 8);
        sprintf(own[at], "/tmp/file-%d.txt", at);
    }
    long long count = atoi(argv[2]), start = now();
    for (int at = 0; at < count; at++) step(at % 64);
    printf("%lld", now() - start);
}
