// Classes whose declarations the tests write again. Each is replaced between its `begin` and `end` lines.
#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

namespace app {
enum class Mode : char { Idle, Busy };

// begin plain
struct Plain {
    Mode mode = Mode::Busy;
    std::atomic<unsigned long> hits{7};
    mutable std::mutex lock;
    std::vector<long> values = {1, 2}, spare;
    std::map<int, std::string> names;
    std::unique_ptr<Plain> next;
    union {
        int whole;
        float fraction;
    };
    bool done;
};
// end
}

// begin guarded
class Guarded {
    int secret = 3;
public:
    long shown;
    char letter;
};
// end

struct Base {
    virtual ~Base() {}
    int id;
};

class Derived : public Base {
public:
    long sum() const { return small + large; }
private:
    // begin derived
    char small = 1;
    long large;
    short middle;
    // end
};

class Interleaved {
public:
    int open;
    int get() const { return closed; }
private:
    int closed;
};

template <typename T> struct Pair {
    T one;
    long other;
};

struct All {
    app::Plain plain;
    Guarded guarded;
    Derived derived;
    Interleaved interleaved;
    Pair<int> generic;
    // more
} all;

// The default initialisers have to survive.
int main() {
    const app::Plain &plain = all.plain;
    std::lock_guard<std::mutex> held(plain.lock);
    return !(plain.mode == app::Mode::Busy && plain.hits == 7 && plain.values.size() == 2 && all.derived.sum() == 1);
}
