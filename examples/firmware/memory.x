/* The micro:bit's memory. The MPS2 has more, at the same addresses. */
MEMORY
{
  FLASH : ORIGIN = 0x00000000, LENGTH = 256K
  RAM   : ORIGIN = 0x20000000, LENGTH = 16K
}

/* The debug records of discarded code point at address 0. Keep real code clear of them. */
_stext = ORIGIN(FLASH) + 4K;
