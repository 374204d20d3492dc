// Multiplies matrices in AMX tiles, which Linux allows only after the process has asked for them.
// FLAGS -mamx-tile -mamx-int8
#include <immintrin.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { REQUEST_PERMISSION = 0x1023, TILE_DATA = 18, ROWS = 16, ROW_BYTES = 64 };

static const struct {
  uint8_t palette, start_row, reserved[14];
  uint16_t row_bytes[16];
  uint8_t rows[16];
} shapes = {1, 0, {0}, {ROW_BYTES, ROW_BYTES, ROW_BYTES}, {ROWS, ROWS, ROWS}};

int8_t factors[ROWS][ROW_BYTES];
int32_t sums[ROWS][ROW_BYTES / 4];

int main(void) {
  if (syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) != 0) {
    puts("no tiles");
    return 0;
  }
  for (int call = 0; call < 4; call++)
    for (int i = 0; i < 1000; i++) { // REGION multiplies
      factors[i % ROWS][i % ROW_BYTES] = call + i % 5;
      _tile_loadconfig(&shapes);
      _tile_loadd(0, sums, ROW_BYTES);
      _tile_loadd(1, factors, ROW_BYTES);
      _tile_loadd(2, factors, ROW_BYTES);
      _tile_dpbssd(0, 1, 2);
      _tile_stored(0, sums, ROW_BYTES);
      _tile_release();
    }
  printf("%d\n", sums[3][0]);
}
