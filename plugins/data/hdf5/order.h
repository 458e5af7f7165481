/* The order of a sample's rows, which the Model Zoo's preprocessing may state beside its files. */
#ifndef PLUGINS_DATA_HDF5_ORDER_H
#define PLUGINS_DATA_HDF5_ORDER_H

#include <trainhost/fields.h>

/* If the folder's data_params.json lists "features", sets the row of each of these; else leaves
 * `rows` alone. `model` is what the data should be for, in a message. */
th_status order_features(const char *folder, const th_field *features, int count, const char *model,
                         int *rows, th_error *error);

#endif
