constexpr int step = 3;
