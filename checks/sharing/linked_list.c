// False sharing in every node of a list: one thread follows `next`, and the other stores `stamp`.
#include <pthread.h>

#ifdef PADDED
#define APART _Alignas(128)
#else
#define APART
#endif

enum { NODES = 32, STEPS = 40000000 };

static struct node {
    _Alignas(128) struct node *volatile next;
    APART volatile long stamp;
} nodes[NODES];

_Alignas(128) static volatile int is_done;

static void *follow(void *start) {
    struct node *node = start;
    for (long i = 0; i < STEPS; i++)
        node = node->next;
    is_done = 1;
    return node;
}

int main(void) {
    for (int i = 0; i < NODES; i++)
        nodes[i].next = &nodes[(i * 5 + 3) % NODES];
    pthread_t follower;
    pthread_create(&follower, NULL, follow, nodes);
    for (unsigned long state = 1; !is_done; nodes[state >> 59].stamp = state)
        for (int i = 0; i < 10; i++)
            state = state * 6364136223846793005u + (state >> 29);
    pthread_join(follower, NULL);
}
