/* Level Zero's tables of driver functions. */
#include <level_zero/ze_ddi.h>
#include <level_zero/zes_ddi.h>
#include <level_zero/zet_ddi.h>
#if __has_include(<level_zero/zer_ddi.h>)
#include <level_zero/zer_ddi.h>
#endif
