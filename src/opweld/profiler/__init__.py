"""What each line of a kernel costs a GPU, counted on the CPU. It knows no torch."""
