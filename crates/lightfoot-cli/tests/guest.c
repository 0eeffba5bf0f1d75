// Carries out its arguments in turn, for the tests of `lightfoot wasm`.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static void fail(const char *path) {
    perror(path);
    exit(1);
}

static void copy(FILE *from, FILE *to) {
    for (int byte; (byte = getc(from)) != EOF;) putc(byte, to);
    fflush(to);
}

int main(int argc, char **argv) {
    for (char **arg = argv + 1; *arg;) {
        const char *verb = *arg++;
        FILE *file;
        if (!strcmp(verb, "cat")) {
            if (!(file = fopen(*arg, "r"))) fail(*arg);
            copy(file, stdout), arg++;
        } else if (!strcmp(verb, "write")) {
            if (!(file = fopen(arg[0], "w")) || fputs(arg[1], file) < 0 || fflush(file)) fail(*arg);
            arg += 2;
        } else if (!strcmp(verb, "mkdir")) {
            if (mkdir(*arg, 0777)) fail(*arg);
            arg++;
        } else if (!strcmp(verb, "symlink")) {
            if (symlink(arg[0], arg[1])) fail(arg[1]);
            arg += 2;
        } else if (!strcmp(verb, "env")) {
            puts(getenv(*arg++) ?: "unset");
        } else if (!strcmp(verb, "exit")) {
            return atoi(*arg);
                } else if (!strcmp(verb, "spin")) {
            puts("spinning"), fflush(stdout);
            for (volatile int forever = 1; forever;) {}
        } else if (!strcmp(verb, "churn")) {
            puts("churning"), fflush(stdout);
            while ((file = fopen(*arg, "w")) && fputs("text", file) >= 0 && !fclose(file) && !unlink(*arg)) {}
            fail(*arg);
        } else if (!strcmp(verb, "input")) {
            puts("waiting"), fflush(stdout);
            copy(stdin, stdout);
        } else if (!strcmp(verb, "head")) {
            if (!(file = fopen(*arg++, "r"))) fail(arg[-1]);
            printf("%d\n", getc(file));
        } else if (!strcmp(verb, "allocate")) {
            static void *volatile block;
            if (!(block = malloc(atoi(*arg++) << 20))) fail("malloc");
        } else if (!strcmp(verb, "trap")) {
            __builtin_trap();
        } else {
            printf("%s got %s\n", argv[0], verb);
        }
    }
}
