// A worker checks a stop flag between pieces of work, beside a busy counter. That is no spin: each check costs a miss.
#include <pthread.h>
#include <stdatomic.h>

#ifdef PADDED
#define APART _Alignas(128)
#else
#define APART
#endif

_Alignas(128) struct { atomic_long served; APART atomic_int stop; } server;

static void *hash(void *unused) {
    unsigned long state = 1;
    for (long i = 0; i < 100000000 && !server.stop; i++) state = state * 6364136223846793005u + 1;
    return (void *)state;
}

int main(void) {
    pthread_t other;
    pthread_create(&other, 0, hash, 0);
    for (long i = 0; i < 20000000; i++) server.served++;
    pthread_join(other, 0);
}
