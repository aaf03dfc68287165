// Ctrl-C stops a launch that the main thread made, even in a loop that never ends.
//
// Python's own handler still sees the signal, and raises KeyboardInterrupt once the launch has failed. A
// program that installed its own handler may want to finish its work, so then it takes a second Ctrl-C.
#pragma once

namespace ow::cpu::interrupt {

// A thread may be stopped anywhere in the library that holds this address: no lock is held there.
void allow_in_library_of(const void* address);

// Lives for the duration of a launch, on the launching thread.
class Launch {
  public:
    Launch();
    Launch(const Launch&) = delete;
    ~Launch();

  private:
    bool on_main_thread_;
};

// Whether Ctrl-C would stop what this thread is doing.
bool applies();

// Lives while a worker thread runs its part of a launch. Pass it the launching thread's `applies()`.
class Share {
  public:
    explicit Share(bool applies);
    Share(const Share&) = delete;
    ~Share();

  private:
    int slot_ = -1;
};

// Waiting threads call this, because the timer would hardly ever catch them inside the library.
void stop_if_asked();

}  // namespace ow::cpu::interrupt
