// The program that the made-up samples point into. It is compiled for its code and debug information, and never runs.

// Marks a place where a sample may land. The section `sites` gets the address of the next instruction, the name of the
// work, and the registers that hold three values there. The generator can then give each of them a fitting value.
#define SITE(work, first, second, third)                                                                               \
    __asm__ volatile("1: .pushsection sites, \"\"; .quad 1b; .asciz \"" #work " %0 %1 %2\"; .popsection"               \
                     :: "ri"(first), "ri"(second), "ri"(third) : "memory")

// False sharing: each thread counts in its own element, and four elements fit in a cache line.
struct worker {
    long done;
    long failed;
} workers[64] __attribute__((aligned(64)));

void finish_job(struct worker *worker) {
    __atomic_fetch_add(&worker->done, 1, __ATOMIC_RELAXED);
    SITE(count, worker, 0, 0);
}

// No sharing: the same, with a cache line for each thread.
struct padded_worker {
    long done;
} __attribute__((aligned(64))) padded_workers[64];

void finish_padded_job(struct padded_worker *worker) {
    __atomic_fetch_add(&worker->done, 1, __ATOMIC_RELAXED);
    SITE(count_padded, worker, 0, 0);
}

// False sharing: one thread writes `requests`, and all the others read `limit`.
struct server {
    long limit;
    long requests;
} server __attribute__((aligned(64)));

void accept_request(struct server *server) {
    __atomic_fetch_add(&server->requests, 1, __ATOMIC_RELAXED);
    SITE(accept, server, 0, 0);
}

long room_left(struct server *server, long used) {
    long room = server->limit - used;
    SITE(check_limit, server, 0, 0);
    return room;
}

// True sharing: all threads change one counter.
struct session {
    long references;
} __attribute__((aligned(64))) session;

void retain(struct session *session) {
    __atomic_fetch_add(&session->references, 1, __ATOMIC_RELAXED);
    SITE(retain, session, 0, 0);
}

void (*volatile next_job)(void);

int main(void) {
    next_job();
    SITE(main, 0, 0, 0);
    return 0;
}

// MODULE: the generator repeats the rest of this file, each time with another number in place of _N.

struct order_N {
    long id;
    long price;
    char note[112];
};

long total_price_N(struct order_N *order, struct order_N *end) {
    long total = 0;
    for (; order < end; order++) {
        total += order->price;
        SITE(scan, order, end, 0);
    }
    return total;
}

struct slot_N {
    long key;
    long value;
};

long look_up_N(struct slot_N *table, unsigned long *key, unsigned long *end) {
    long total = 0;
    for (; key < end; key++) {
        struct slot_N *slot = &table[*key * 0x9e3779b97f4a7c15 >> 40];
        if (slot->key == 0)
            continue;
        SITE(look_up, slot, key, end);
        total += slot->value;
        SITE(look_up, slot, key, end);
    }
    return total;
}

struct node_N {
    struct node_N *next;
    long weight;
    char name[48];
};

long total_weight_N(struct node_N *node) {
    long total = 0;
    for (; node; node = node->next) {
        total += node->weight;
        SITE(chase, node, 0, 0);
    }
    return total;
}

struct particle_N {
    long x, y, speed_x, speed_y;
};

void advance_N(struct particle_N *particle, struct particle_N *end) {
    for (; particle < end; particle++) {
        particle->x += particle->speed_x;
        SITE(update, particle, end, 0);
        particle->y += particle->speed_y;
        SITE(update, particle, end, 0);
    }
}

unsigned long mix_N(unsigned long hash, long rounds) {
    volatile unsigned long last[2] = {0, 0};
    while (rounds--) {
        hash = hash * 31 + last[0];
        SITE(compute, 0, 0, 0);
        last[1] = hash ^= hash >> 7;
        SITE(compute, 0, 0, 0);
        hash *= hash | 1;
        SITE(compute, 0, 0, 0);
    }
    return hash;
}

void handle_N(void) {
    next_job();
    SITE(caller, 0, 0, 0);
}
