// Linked last into an exported library, with the file opweld.contents in an include folder: see csrc/standalone/.

    .section .rodata.opweld, "a"
    .balign 64
    .globl ow_contents, ow_contents_end
    .hidden ow_contents, ow_contents_end
ow_contents:
    .incbin "opweld.contents"
ow_contents_end:

    .section .init_array, "aw", %init_array
    .balign 8
    .quad ow_start

    // Other exported libraries find this one by this note. Its type, 1, is the version of `Offer`.
    .section .note.opweld, "a", %note
    .balign 4
    .long 7, 4, 1
    .asciz "opweld"
    .balign 4
    .hidden ow_join
    .long ow_join - .

    .section .note.GNU-stack, "", %progbits
