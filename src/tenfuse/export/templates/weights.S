/* The assembler copies the file, where a C compiler would take minutes over as many numbers. */
  .section .rodata
  .balign 64
  .globl @symbol@
  .hidden @symbol@
@symbol@:
  .incbin "generated/@file@"
  .section .note.GNU-stack, "", %progbits
