// Preview 1 calls with arguments that no C library would pass.

#include "report.h"

#define IMPORT(name, ...) \
    __attribute__((import_module("wasi_snapshot_preview1"), import_name(#name))) \
    int raw_##name(__VA_ARGS__)

typedef unsigned long word;
typedef unsigned long long wide;

IMPORT(fd_read, word, word, word, word);
IMPORT(fd_write, word, word, word, word);
IMPORT(fd_pwrite, word, word, word, wide, word);
IMPORT(fd_readdir, word, word, word, wide, word);
IMPORT(fd_allocate, word, wide, wide);
IMPORT(fd_seek, word, wide, word, word);
IMPORT(fd_renumber, word, word);
IMPORT(fd_filestat_get, word, word);
IMPORT(fd_prestat_dir_name, word, word, word);
IMPORT(path_open, word, word, word, word, word, wide, wide, word, word);
IMPORT(path_symlink, word, word, word, word, word);
IMPORT(path_readlink, word, word, word, word, word, word);
IMPORT(poll_oneoff, word, word, word, word);

#define HUGE (64 << 20)
#define NAME (word)"file", 4

static wide space[128];

int main(int argc, char **argv) {
    word out = (word)space, end, huge = (word)malloc(HUGE), far = -8;
    put("/file", "text");
    MUST(symlink("file", "/link"));
    word fd = open("/file", O_RDWR), all[] = {huge, HUGE}, one[] = {huge, 1};
    end = __builtin_wasm_memory_size(0) << 16;

    if (!strcmp(argv[1], "lengths")) {
        memset((void *)huge, 'a', HUGE);
        RAW(raw_fd_read(fd, (word)all, 1, out));
        RAW(raw_fd_readdir(3, huge, HUGE, -1, out));
        RAW(raw_fd_read(fd, huge, HUGE / 8, out));
        RAW(raw_fd_write(fd, huge, -1, out));
        RAW(raw_fd_pwrite(fd, (word)one, 1, -1, out));
        RAW(raw_fd_allocate(fd, 0, 1ull << 60));
        RAW(raw_fd_seek(fd, 0, 77, out));
        RAW(raw_fd_renumber(fd, -1));
        RAW(raw_path_open(3, 0, huge, HUGE, 0, 0, 0, 0, out));
        RAW(raw_path_open(3, 0, NAME, -1, 0, 0, 0, out));
        RAW(raw_path_open(-1, 0, NAME, 0, 0, 0, 0, out));
        RAW(raw_path_symlink(huge, HUGE, 3, (word)"new", 3));
        RAW(raw_poll_oneoff(huge, huge, HUGE / 48, out));
        RAW(raw_fd_write(fd, (word)all, 1, out));
        return 0;
    }

    word past[] = {end - 1, 2}, wrapping[] = {far, 16};
    switch (atoi(argv[1])) {
        case 0: return raw_fd_read(fd, end - 4, 1, out);
        case 1: return raw_fd_read(fd, (word)past, 1, out);
        case 2: return raw_fd_write(fd, (word)wrapping, 1, out);
        case 3: return raw_fd_write(fd, (word)one, 1, far);
        case 4: return raw_fd_readdir(3, out, -1, 0, out);
        case 5: return raw_fd_filestat_get(fd, end - 56);
        case 6: return raw_fd_prestat_dir_name(3, end, 1);
        case 7: return raw_path_open(3, 0, out, -1, 0, 0, 0, 0, out);
        case 8: return raw_path_open(3, 0, NAME, 0, 0, 0, 0, far);
        case 9: return raw_path_readlink(3, (word)"link", 4, far, 100, out);
        case 10: return raw_poll_oneoff(end - 40, out, 1, out);
        case 11: return raw_poll_oneoff(out, far, 1, out);
    }
    return 2;
}
