// Runs two pieces of work side by side, each over and over for about a second.
public class Pair {
    static void run(Runnable first, Runnable second) throws InterruptedException {
        long end = System.nanoTime() + Long.getLong("millis", 700) * 1_000_000;
        Thread other = new Thread(() -> repeat(second, end), "second");
        other.start();
        repeat(first, end);
        other.join();
    }

    private static void repeat(Runnable work, long end) {
        while (System.nanoTime() < end) work.run();
    }
}
