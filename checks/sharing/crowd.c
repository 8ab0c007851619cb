// Eight threads, which may be more than there are CPUs, each with its own counter on one line.
#include <pthread.h>
#include <stdatomic.h>

#ifdef PADDED
#define APART _Alignas(128)
#else
#define APART
#endif

enum { THREADS = 8 };

_Alignas(128) struct { APART atomic_long count; } slots[THREADS];

static void *work(void *count) {
    for (long i = 0; i < 5000000; i++) atomic_fetch_add((atomic_long *)count, 1);
    return 0;
}

int main(void) {
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], 0, work, &slots[i].count);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], 0);
}
