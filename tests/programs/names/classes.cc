// After "=>" come the fields that a line's instructions touch.
#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#define KEEP __attribute__((noinline, used))

namespace shop {

struct Counted { long references; };
struct Empty {};
class Till : public Empty, public Counted {
public:
    std::atomic<long> sales, refunds;
    long total;
    std::mutex lock;
    std::array<long, 4> coins;
    static Till spare;
};
struct Basket { long items, price, weight; };
struct Floor { std::vector<Basket> baskets; std::unique_ptr<Till> own; };

Till Till::spare;
std::array<Basket, 4> baskets;

KEEP void refund(Till &till) {
    till.refunds.fetch_add(1, std::memory_order_relaxed); // => Till.refunds
}

KEEP void inherit(Till *till) {
    till->references++; // => Till.references
}

KEEP void element(Floor &floor, int i) {
    floor.baskets[i].price++; // => Basket.price maybe Floor.baskets
}

KEEP void owned(Floor &floor) {
    floor.own->total++; // => Till.total maybe Floor.own
}

KEEP void guard(Till &till) {
    till.lock.lock(); // => Till.lock
}

} // namespace shop

int main() { return shop::Floor().baskets.size(); }
