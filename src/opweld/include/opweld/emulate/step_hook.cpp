// Linked into each profiled library, whose code calls this at the start of every basic block. It is compiled
// without instrumentation, or it would call itself. It ends in a tail call, so that the profiler sees the
// caller's return address.
extern "C" {

__attribute__((visibility("default"))) void (*ow_step_hook)();

__attribute__((visibility("hidden"))) void __sanitizer_cov_trace_pc() {
    if (ow_step_hook) ow_step_hook();
}
}
