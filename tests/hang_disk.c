// Preloaded into a node: while the file that HANG_WHILE names exists, no write or sync of a file returns.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <unistd.h>

static void hang(void) {
    while (access(getenv("HANG_WHILE"), F_OK) == 0) usleep(20000);
}

#define HANGS(type, name, parameters, arguments) \
    type name parameters { \
        hang(); \
        return ((type(*) parameters)dlsym(RTLD_NEXT, #name))arguments; \
    }

HANGS(ssize_t, pwrite64, (int file, const void *bytes, size_t count, off64_t at), (file, bytes, count, at))
HANGS(int, fsync, (int file), (file))
HANGS(int, fdatasync, (int file), (file))
