/* Shorthands for the tables of a th_family. */
#ifndef PLUGINS_MODELS_COMMON_FAMILIES_H
#define PLUGINS_MODELS_COMMON_FAMILIES_H

#include <trainhost/family.h>

#define SETTINGS(...) ((const th_setting *const[]){__VA_ARGS__, NULL})
#define MODULES(...) ((const th_module *const[]){__VA_ARGS__, NULL})
#define EMBEDDING (TH_MODULE_TABLE | TH_MODULE_BARE)

#endif
