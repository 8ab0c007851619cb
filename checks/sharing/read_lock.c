// Both threads take one lock for reading. The C library reads its flags beside its count, but they cannot be parted.
#include <pthread.h>

_Alignas(128) pthread_rwlock_t table = PTHREAD_RWLOCK_INITIALIZER;

static void *look_up(void *unused) {
    for (long i = 0; i < 6000000; i++) {
        pthread_rwlock_rdlock(&table);
        pthread_rwlock_unlock(&table);
    }
    return unused;
}

int main(void) {
    pthread_t other;
    pthread_create(&other, 0, look_up, 0);
    look_up(0);
    pthread_join(other, 0);
}
