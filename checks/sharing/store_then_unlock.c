// A plain store to a shared line under a thread's own mutex. The wait lands inside pthread_mutex_unlock.
#include <pthread.h>

#ifdef PADDED
#define APART _Alignas(128)
#else
#define APART
#endif

_Alignas(128) struct { APART volatile long latest; } board[2];
struct { _Alignas(128) pthread_mutex_t lock; } queues[2];

static void *work(void *argument) {
    long me = (long)argument;
    for (long i = 0; i < 7000000; i++) {
        pthread_mutex_lock(&queues[me].lock);
        board[me].latest = i;
        pthread_mutex_unlock(&queues[me].lock);
    }
    return 0;
}

int main(void) {
    pthread_t other;
    pthread_create(&other, 0, work, (void *)1);
    work(0);
    pthread_join(other, 0);
}
