template <typename W, int C>
void take(const W* x, const int64_t* rows, W* out, int64_t M) {
    for (int64_t i = 0; i < M * C; ++i) out[i] = GAIN * ON * x[rows[i / C] * C + i % C];
}
