// No sharing: each thread sweeps a line of its own, and the two lines are neighbours.
#include <pthread.h>

enum { CELLS = 8, SWEEPS = 30000000 };

_Alignas(128) static volatile long cells[2][CELLS];
_Alignas(128) volatile long length = CELLS;

static void *sweep(void *line) {
    for (long i = 0; i < SWEEPS; i++)
        for (volatile long *cell = line, *end = cell + length; cell < end; cell++)
            *cell += i;
    return NULL;
}

int main(void) {
    pthread_t other;
    pthread_create(&other, NULL, sweep, (void *)cells[1]);
    sweep((void *)cells[0]);
    pthread_join(other, NULL);
}
