// One thread spins with a pause until the other has finished a long step. Padding does not shorten that wait.
#include <pthread.h>
#include <stdatomic.h>

#ifdef __x86_64__
#define PAUSE "pause"
#else
#define PAUSE "yield"
#endif

enum { STEPS = 20000 };

_Alignas(128) struct { atomic_long checksum, finished; } job;

static void *follow(void *unused) {
    for (long step = 1; step <= STEPS; step++)
        while (atomic_load_explicit(&job.finished, memory_order_acquire) < step) __asm__ volatile(PAUSE);
    return unused;
}

int main(void) {
    pthread_t other;
    pthread_create(&other, 0, follow, 0);
    unsigned long state = 1;
    for (long step = 1; step <= STEPS; step++) {
        for (int i = 0; i < 12000; i++) state = state * 6364136223846793005u + (state >> 29);
        job.checksum += state;
        job.finished = step;
    }
    pthread_join(other, 0);
}
