// Waits on the FIFO `/fifo`, whose other side is the test.

#include <poll.h>

#include "report.h"

static void drain(void) {
    char data[4096];
    int fd = OPEN(open("/fifo", O_RDONLY)), total = 0;
    for (int count; (count = read(fd, data, sizeof data)) > 0;) total += count;
    printf("%d\n", total);
}

static void fill(void) {
    static char data[300000];
    int fd = OPEN(open("/fifo", O_WRONLY)), total = 0;
    for (int count = 0; count >= 0 && total < sizeof data; total += count)
        MUST(count = write(fd, data + total, sizeof data - total));
    MUST(close(fd));
    printf("%d\n", total);
}

// The guest is both sides.
static void alone(void) {
    char one[4], two[4];
    OPEN(open("/fifo", O_WRONLY | O_NONBLOCK));
    int reader = OPEN(open("/fifo", O_RDONLY | O_NONBLOCK)), writer = OPEN(open("/fifo", O_WRONLY));
    struct pollfd wanted = {reader, POLLIN};
    SHOW(read(reader, one, 4) < 0 && errno == EAGAIN);
    SHOW(poll(&wanted, 1, 20));
    SHOW(write(writer, "text", 4));
    SHOW(poll(&wanted, 1, -1));
    MUST(fcntl(reader, F_SETFL, 0));
    SHOW(readv(reader, (struct iovec[]){{one, 4}, {two, 4}}, 2));
    MUST(close(writer));
    SHOW(poll(&wanted, 1, -1) == 1 && wanted.revents & POLLHUP);
}

static void polled(void) {
    struct pollfd wanted = {OPEN(open("/fifo", O_RDONLY)), POLLIN};
    SHOW(poll(&wanted, 1, 600000));
    drain();
}

#ifdef OF_READ
static void cancelled(void) {
    char data[8];
    stream from;
    p3_read_via(find(open("/fifo", O_RDWR))->handle, 0, &from);
    SHOW(read_bytes(from.reader, data, 8) == -1);
    SHOW(cancel_read(from.reader));
    put("/fifo", "text");
    SHOW(awaited(from.reader, read_bytes(from.reader, data, 8)) >> 4);
}
#endif

int main(int argc, char **argv) {
    CASE(drain);
    CASE(fill);
    CASE(alone);
    CASE(polled);
#ifdef OF_READ
    CASE(cancelled);
#endif
    return 2;
}
