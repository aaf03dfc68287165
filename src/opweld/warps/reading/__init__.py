"""From LLVM's text to the function that the compiler works on."""
