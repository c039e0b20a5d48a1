/* The MPIR process acquisition interface, by which a debugger finds a job's processes.
 *
 * It is C because a debugger reads the table by its debug information, with C's names, and because
 * link-time optimisation of the Rust code then cannot remove what only a debugger uses. */

typedef struct {
    const char *host_name;
    const char *executable_name;
    int pid;
} MPIR_PROCDESC;

enum { MPIR_NULL, MPIR_DEBUG_SPAWNED };

MPIR_PROCDESC *MPIR_proctable;
int MPIR_proctable_size;
volatile int MPIR_being_debugged;
volatile int MPIR_debug_state = MPIR_NULL;

/* These two speak by being there: mpiexec is no rank, and it holds the ranks itself, so a debugger
 * need attach only to those that it wants. */
int MPIR_i_am_starter;
int MPIR_partial_attach_ok;

__attribute__((noinline)) void MPIR_Breakpoint(void)
{
    __asm__ volatile("" ::: "memory");
}

int ferrule_mpir_is_debugged(void)
{
    return MPIR_being_debugged;
}

void ferrule_mpir_publish(MPIR_PROCDESC *table, int size)
{
    MPIR_proctable = table;
    MPIR_proctable_size = size;
    MPIR_debug_state = MPIR_DEBUG_SPAWNED;
    MPIR_Breakpoint();
}
