/* Cards in boxes, and how long their collectives take. */
#ifndef BACKENDS_HPU_CLUSTER_H
#define BACKENDS_HPU_CLUSTER_H

#include <trainhost/config.h>

struct cluster {
    int cards, boxes;
    int most, fewest; /* cards in a box */
    bool switched;    /* a box has no wires of its own, and all links lead out */
    bool from_hcl;
    double pair_rate, out_rate, latency; /* the rates in bytes a second */
};

/* The first `cards` of the cluster that HCL_CONFIG_PATH or else the figures describe. -1 takes all
 * of the former's, or one box. */
th_status cluster_read(const th_config *figures, int cards, struct cluster *cluster,
                       th_error *error);

/* For every card to get its share of a sum of `bytes`, or all the shares from the others. The
 * latency is due once for a bucket. */
double scatter_seconds(const struct cluster *cluster, double bytes);
double scatter_latency(const struct cluster *cluster);

#endif
