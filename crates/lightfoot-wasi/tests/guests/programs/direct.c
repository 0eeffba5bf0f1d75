// As `workloads`, for a component that calls preview 2 or 3 itself. The first two pre-opened directories are `/data`
// and `/tmp`.

#include <time.h>

#include "report.h"

#ifndef OF_READ
#define FROM(name, call) __attribute__((import_module("wasi:filesystem/" name "@0.2.12"), import_name(call)))
static union { uint8_t byte[128]; uint32_t word[32]; uint64_t wide[16]; } result;
FROM("preopens", "get-directories") void get_directories(void *);
FROM("types", "[resource-drop]descriptor") void drop(uint32_t);
FROM("types", "[method]descriptor.open-at") void open_at(uint32_t, int, const char *, int, int, int, void *);
FROM("types", "[method]descriptor.stat-at") void stat_at(uint32_t, int, const char *, int, void *);
FROM("types", "[method]descriptor.unlink-file-at") void unlink_at(uint32_t, const char *, int, void *);

__attribute__((export_name("cabi_realloc")))
void *cabi_realloc(void *old, size_t old_size, size_t align, size_t size) { return realloc(old, size); }
#else
#define get_directories p3_get_directories
#define drop p3_drop
#define open_at p3_open_at
#define stat_at p3_stat_at
#define unlink_at p3_unlink
#endif

enum { FOLLOW = 1, CREATE = 1, EXCLUSIVE = 4, READ = 1, WRITE = 2 };

static struct { char text[40]; int len; } shared[64], own[64];
static uint32_t data, tmp;

static void check(void) {
    if (result.byte[0]) abort();
}

static void look(int at) {
    stat_at(data, FOLLOW, shared[at].text, shared[at].len, &result), check();
}

static void open_close(int at) {
    open_at(data, FOLLOW, shared[at].text, shared[at].len, 0, READ, &result), check();
    drop(result.word[1]);
}

static void create_unlink(int at) {
    open_at(tmp, 0, own[at].text, own[at].len, CREATE | EXCLUSIVE, WRITE, &result), check();
    drop(result.word[1]);
    unlink_at(tmp, own[at].text, own[at].len, &result), check();
}

static long long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

int main(int argc, char **argv) {
    // The linker makes each call of `cabi_realloc` flush the streams, which it may not do.
    setvbuf(stdout, NULL, _IONBF, 0);
    void (*step)(int) = !strcmp(argv[1], "stat") ? look : !strcmp(argv[1], "open-close") ? open_close : create_unlink;
    get_directories(&result);
    data = ((uint32_t *)result.word[0])[0], tmp = ((uint32_t *)result.word[0])[3];
    for (int at = 0; at < 64; at++) {
        shared[at].len = sprintf(shared[at].text, "src/module-%d/file-%d.txt", at / 8, at % 8);
        own[at].len = sprintf(own[at].text, "file-%d.txt", at);
    }
    long long count = atoi(argv[2]), start = now();
    for (int at = 0; at < count; at++) step(at % 64);
    printf("%lld", now() - start);
}
