/* The backend's keys. Those from `columns` on are the figures of a description. */
#include "../common/sim/cache.h"
#include "wafer.h"

enum { MOST_PES_A_SIDE = 1 << 16 };

const th_key wse_keys[] = {
    {"device", TH_STRING, 0, "cs2", .help = "cs1, cs2, cs3, or a description file."},
    {"execution_strategy", TH_STRING, TH_KEY_INHERITED, "auto",
     "auto takes the faster mode that fits.", .choices = "auto|pipeline|weight_streaming"},
    {"num_csx", TH_INTEGER, TH_KEY_POSITIVE | TH_KEY_INHERITED | TH_KEY_COUNTS_DEVICES, "1",
     "Systems that share each batch, in weight streaming.", .maximum = 4096},
    {"parcel_tokens", TH_INTEGER, TH_KEY_POSITIVE, "128",
     "Whole samples pass between a pipeline's kernels in parcels of at least this many tokens. "
     "Fewer take less of the wafer's memory, and more of this host's time.",
     .maximum = 1 << 30},
    {"composites", TH_BOOL, 0, "true", .help = "False lowers every composite to primitives."},
    CACHE_KEYS,
    COUNT("columns", MOST_PES_A_SIDE,
          "PEs across the wafer. This key and the rest override the device's."),
    COUNT("rows", MOST_PES_A_SIDE, "PEs down the wafer."),
    {"pe_kib", TH_NUMBER, TH_KEY_POSITIVE, .help = "A PE's memory.", .maximum = 1 << 18},
    FIGURE("clock_mhz", "The clock of the PEs and the fabric."),
    FIGURE("lanes_16", "A PE's 16-bit multiply-adds in a cycle."),
    FIGURE("lanes_32", "A PE's fp32 multiply-adds in a cycle."),
    FIGURE("link_bytes_per_cycle", "What a link between two PEs carries each way."),
    FIGURE("io_gbit_per_sec", "What enters a system, and what leaves it."),
    FIGURE("token_cycles",
           "The least that a pipelined kernel spends on a token, however many PEs it has."),
    FIGURE("server_gb", "The weight servers' memory."),
    FIGURE("server_gb_per_sec", "What the weight servers read and write."),
    SHARE("product_efficiency", "The share of the lanes' peak that products reach."),
    FIGURE("element_cycles", "A lane's cycles for each element that any other op reads or writes."),
    FIGURE("launch_us", "The least that a product takes in weight streaming."),
    {0},
};

static int64_t memory_bytes(const th_config *figures)
{
    struct wafer wafer = wafer_of(figures);
    return wafer_bytes(&wafer);
}

const struct catalogue wse_catalogue = {(const char *const[]){"cs1", "cs2", "cs3", NULL}, wse_keys,
                                        "columns", memory_bytes};
