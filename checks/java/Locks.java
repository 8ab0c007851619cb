// False sharing between the headers of neighbouring objects, each of which only one thread locks.
// With an argument, the locks are far apart.
public class Locks {
    static void work(Object[] locks, int first) {
        for (int i = 0; i < 20_000; i++) {
            synchronized (locks[first + (i & 2)]) { // access
                Thread.onSpinWait();
            } // access
        }
    }

    public static void main(String[] arguments) throws Exception {
        Object[] locks = new Object[64];
        for (int i = 0; i < locks.length; i++) locks[i] = new Object();
        Pair.run(() -> work(locks, 16), () -> work(locks, arguments.length > 0 ? 49 : 17));
    }
}
