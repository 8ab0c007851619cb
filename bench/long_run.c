// Two threads that work for a given number of seconds: `long_run ping-pong|stream SECONDS`.
//
// In ping-pong they wake each other through pipes, which makes as many context switches as a program can.
// In stream each reads and writes its half of 256 MiB, so that nearly every sample is on a new cache line.
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { WORDS = (256 << 20) / sizeof(long) / 2 };

static int pipes[2][2];

static void *ping_pong(void *number) {
    intptr_t own = (intptr_t)number;
    char byte = 0;
    if (own == 0 && write(pipes[1][1], &byte, 1) != 1) abort();
    while (read(pipes[own][0], &byte, 1) == 1 && write(pipes[!own][1], &byte, 1) == 1) {}
    abort();
}

static void *stream(void *number) {
    volatile long *words = calloc(WORDS, sizeof(long));
    for (;;)
        for (size_t index = 0; index < WORDS; index++) words[index] += (intptr_t)number + 1;
    return NULL;
}

int main(int count, char **arguments) {
    if (count != 3 || pipe(pipes[0]) || pipe(pipes[1])) return 2;
    pthread_t thread;
    for (intptr_t number = 0; number < 2; number++)
        pthread_create(&thread, NULL, strcmp(arguments[1], "stream") ? ping_pong : stream, (void *)number);
    sleep(atoi(arguments[2]));
    _exit(0);
}
