// One thread stores a heartbeat every few dozen steps, and never stalls. Its neighbour, which counts, pays for it.
#include <pthread.h>
#include <stdatomic.h>

#ifdef PADDED
#define APART _Alignas(128)
#else
#define APART
#endif

_Alignas(128) struct { atomic_long done; APART volatile unsigned long heartbeat; } job;
_Alignas(128) volatile long steps = 30;

static void *beat(void *unused) {
    unsigned long state = 1;
    for (long beats = 0, batch = steps; beats < 8000000; beats++) {
        for (long i = 0; i < batch; i++) state = state * 6364136223846793005u + (state >> 29);
        job.heartbeat = state;
    }
    return unused;
}

int main(void) {
    pthread_t other;
    pthread_create(&other, 0, beat, 0);
    for (long i = 0; i < 20000000; i++) job.done++;
    pthread_join(other, 0);
}
