// No false sharing: in each step a thread has a whole buffer to itself, and then they swap. Each uses its own
// half of every line, and waits by spinning. The argument is the number of passes in a step.
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

enum { CELLS = 4096, PASSES = 400000 };

_Alignas(128) static volatile long buffers[2][CELLS];
static struct {
    _Alignas(128) atomic_long steps;
} finished[2];
_Alignas(128) static long passes = 2000;

static void *work(void *argument) {
    const long me = (long)argument;
    for (long step = 0; step < PASSES / passes; step++) {
        volatile long *buffer = buffers[(step + me) % 2];
        for (long pass = 0; pass < passes; pass++)
            for (long cell = me; cell < CELLS; cell += 2)
                buffer[cell] += pass;
        finished[me].steps++;
        while (finished[1 - me].steps <= step)
            ;
    }
    return NULL;
}

int main(int argc, char **argv) {
    if (argc > 1 && atol(argv[1]) > 0)
        passes = atol(argv[1]);
    pthread_t other;
    pthread_create(&other, NULL, work, (void *)1);
    work(0);
    pthread_join(other, NULL);
}
