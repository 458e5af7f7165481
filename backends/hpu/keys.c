/* The backend's keys. Those from mme_count on are the figures of a description. */
#include "../common/sim/cache.h"
#include "chip.h"

const th_key hpu_keys[] = {
    {"device", TH_STRING, 0, "gaudi2", .help = "gaudi1, gaudi2, gaudi3, or a description file."},
    {"shard", TH_STRING, 0, "none",
     "For --compile_only with shard_optimizer: also divide the summed gradients among the cards, "
     "or those and the weights.",
     .choices = "none|gradients|weights"},
    CACHE_KEYS,
    COUNT("mme_count", 1 << 10, "Matrix engines. This key and the rest override the device's."),
    COUNT("mme_rows", 1 << 14, "Rows of one's array of multipliers."),
    COUNT("mme_columns", 1 << 14, "Its columns."),
    COUNT("mme_block", 1 << 14, "The side of the squares that the arrays regroup into tiles by."),
    FIGURE("mme_ghz", "Their clock."),
    COUNT("mme_least_cycles", 1 << 20, "The fewest cycles that a tile takes."),
    SHARE("mme_fp32_share", "Their rate in fp32, as a share of that in bf16."),
    SHARE("mme_efficiency", "The share of their cycles that do work."),
    COUNT("tpc_count", 1 << 20, "Vector cores."),
    COUNT("tpc_vector_bytes", 1 << 20, "The width of one."),
    FIGURE("tpc_ghz", "Their clock."),
    SHARE("tpc_efficiency", "The share of their cycles that issue an instruction."),
    FIGURE("sram_mib", "On-chip memory."),
    FIGURE("sram_gb_per_sec", "Its bandwidth."),
    FIGURE("hbm_gib", "The card's memory."),
    FIGURE("hbm_gb_per_sec", "Its peak bandwidth."),
    SHARE("hbm_efficiency", "The share of that which transfers sustain."),
    FIGURE("hbm_reserved_mib", "What the runtime keeps of it for recipes."),
    FIGURE("dma_start_us", "To start a transfer."),
    FIGURE("slice_start_us", "To start an engine on a slice."),
    FIGURE("recipe_start_us", "To start a recipe from the host."),
    FIGURE("pcie_gb_per_sec", "From the host, one way."),
    COUNT("cards_per_box", 1 << 16, "Cards that are wired each to each."),
    COUNT("links_per_pair", 1 << 10, "Links between two of them."),
    COUNT("scale_out_links", 1 << 10, "A card's links to other boxes."),
    FIGURE("link_gbit_per_sec", "One link, one way."),
    SHARE("link_efficiency", "The share of that which carries data."),
    FIGURE("link_latency_us", "One round of a collective."),
    {0},
};

static int64_t memory_bytes(const th_config *figures)
{
    return (int64_t)(0x1p30 * th_config_number(figures, "hbm_gib"));
}

const struct catalogue hpu_catalogue = {(const char *const[]){"gaudi1", "gaudi2", "gaudi3", NULL},
                                        hpu_keys, "mme_count", memory_bytes};
