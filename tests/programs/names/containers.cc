// After "=>" come the names that a line's instructions must have. Those after "maybe" may appear too.
#include <array>
#include <atomic>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <unordered_map>
#include <vector>

#define KEEP __attribute__((noinline, used))

struct Route { long hops, cost; };
struct Slot { long taken; std::mutex lock; };

KEEP void escape(const volatile void *pointer) { __asm__ volatile("" : : "r"(pointer) : "memory"); }

class Grid {
    std::vector<double> cells;
    std::vector<std::vector<int>> rows;
    std::array<std::atomic<long>, 4> visits;
public:
    KEEP void scale(int i) {
        cells[i] *= 3; // => Grid.cells[] maybe Grid.cells
    }
    KEEP void bump(int i, int j) {
        rows[i][j]++; // => Grid.rows[][] maybe Grid.rows; Grid.rows[] (vector<int> header)
    }
    KEEP void visit(int i) {
        visits[i]++; // => Grid.visits[]
    }
};

KEEP long scan(const std::vector<Route> &routes) {
    long sum = 0;
    for (const auto &route : routes)
        sum += route.cost; // => Route.cost
    return sum;
}

KEEP void count(std::vector<std::atomic<long>> &counts, int me) {
    counts[me].fetch_add(1); // => counts[] maybe counts (vector<atomic<long>> header)
}

KEEP void owned(std::unique_ptr<long[]> &sums, int me) {
    sums[me]++; // => sums[]
}

KEEP void guarded(std::vector<Slot> &slots, int me) {
    std::lock_guard<std::mutex> held(slots[me].lock); // => Slot.lock maybe slots (vector<Slot> header)
    escape(0);
}

KEEP void captured(int threads) {
    std::vector<long> partial(threads);
    std::thread([&](int me) {
        partial[me]++; // => partial[] maybe partial (vector<long> header); closure.partial
    }, 1).join();
}

#ifdef __OPTIMIZE__
// Without optimisation, these accesses are in the library's functions.
KEEP long sum(const std::vector<int> &values) {
    long sum = 0;
    for (int value : values) { sum += value; } // => values[] maybe values (vector<int> header)
    return sum;
}

KEEP void shrink(std::vector<std::vector<long>> &scratch, int me) {
    scratch[me].pop_back(); // => scratch[] (vector<long> header) maybe scratch (vector<vector<long>> header)
}

KEEP long look_up(const std::map<int, Route> &routes, int key) {
    auto found = routes.lower_bound(key); // => map<int, Route>::node.key maybe map<int, Route>::node.left; map<int, Route>::node.right; routes (map<int, Route> header)
    return found->second.cost; // => Route.cost
}

KEEP long walk(const std::list<Route> &stops) {
    long sum = 0;
    for (const auto &stop : stops) // => list<Route>::node.next maybe stops (list<Route> header)
        sum += stop.hops; // => Route.hops
    return sum;
}

KEEP long probe(const std::unordered_map<long, long> &ages, long key) {
    auto found = ages.find(key); // => ages.buckets[]; unordered_map<long, long>::node.key; unordered_map<long, long>::node.next maybe ages (unordered_map<long, long> header)
    return found->second; // => unordered_map<long, long>::node.value
}

KEEP void share(const std::shared_ptr<Route> &route, void *to) {
    new (to) std::shared_ptr<Route>(route); // => shared_ptr.use_count
}
#endif

// Clang describes a class only where one is constructed.
int main() {
    escape(new Grid), escape(new std::vector<std::atomic<long>>), escape(new std::vector<Slot>(1));
    escape(new std::vector<Route>), escape(new std::vector<int>), escape(new std::vector<std::vector<long>>(1));
    escape(new std::map<int, Route>{{}}), escape(new std::list<Route>(1)), escape(new std::unique_ptr<long[]>);
    escape(new std::unordered_map<long, long>{{1, 2}}), escape(std::make_shared<Route>().get());
}
