/** A JVM turns SIGSEGV into exceptions, here while MPI is running. */
public class Nulls {
    static native void start();

    static native void end();

    static int[] nothing;

    static int descend() {
        return descend() + 1;
    }

    public static void main(String[] args) {
        System.load(args[0]);
        start();
        int caught = 0;
        for (int i = 0; i < 1000; i++) {
            try {
                caught += nothing.length;
            } catch (NullPointerException error) {
                caught++;
            }
        }
        try {
            descend();
        } catch (StackOverflowError error) {
            caught++;
        }
        end();
        System.out.println("caught " + caught);
    }
}
