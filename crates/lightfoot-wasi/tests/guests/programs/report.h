// Printing what calls return, in a form that can be compared between two hosts.

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>
#include <wasi/api.h>

static inline const char *error_name(int number) {
#define NAME(name) case name: return #name;
    switch (number) {
        NAME(EACCES) NAME(EBADF) NAME(EBUSY) NAME(EDQUOT) NAME(EEXIST) NAME(EFBIG) NAME(EILSEQ)
        NAME(EINVAL) NAME(EIO) NAME(EISDIR) NAME(ELOOP) NAME(EMFILE) NAME(ENAMETOOLONG) NAME(ENOENT)
        NAME(ENOSPC) NAME(ENOTDIR) NAME(ENOTEMPTY) NAME(ENOTSOCK) NAME(ENOTSUP) NAME(EPERM)
        NAME(EROFS) NAME(ESPIPE) NAME(EXDEV)
        case 0: return "ok";
        default: return strerror(number);
    }
#undef NAME
}

static inline long long report(const char *call, long long result) {
    if (result < 0) printf("%s: %s\n", call, error_name(errno));
    else printf("%s: %lld\n", call, result);
    return result;
}

// Hosts number descriptors differently, so only success is shown.
static inline int try_open(const char *call, int fd) {
    report(call, fd < 0 ? -1 : 0);
    return fd;
}

#define SHOW(call) report(#call, (call))
#define OPEN(call) try_open(#call, (call))
#define RAW(call) printf("%s: %s\n", #call, error_name(call))
#define MUST(call) ((call) < 0 ? (printf("%s: %s\n", #call, error_name(errno)), exit(1)) : (void)0)
#define CASE(name) if (!strcmp(argv[1], #name)) return name(), 0

static inline void put(const char *path, const char *text) {
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0666);
    MUST(fd);
    MUST(write(fd, text, strlen(text)));
    MUST(close(fd));
}

static inline void print_file(const char *path) {
    char data[256];
    int fd = open(path, O_RDONLY), count = fd < 0 ? -1 : read(fd, data, sizeof data);
    printf("%s holds: %s", path, count < 0 ? error_name(errno) : "");
    for (int at = 0; at < count; at++) putchar(data[at] ? data[at] : '_');
    putchar('\n');
    close(fd);
}

static inline const char *numbered(const char *prefix, int number) {
    static char name[128];
    snprintf(name, sizeof name, "%s%d", prefix, number);
    return name;
}
