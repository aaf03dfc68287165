// One call of a custom op, from its constructor to its last gradient. frontends/jittor/custom_op.py drives
// it. Python sends 64-bit words, whose kinds it has checked, and gets its answers in JSON.
#pragma once

#include "op.h"

namespace ow::jittor {

using ::jittor::NanoString;
using ::jittor::NanoVector;
using ::jittor::NodeFlags;
using ::jittor::Op;
using ::jittor::Var;
using ::jittor::VarPtr;

struct Json : Text {
    template <typename Integer, decltype(+Integer() % 2)* = nullptr>
    void put(Integer number) {
        add("%lld", number);
    }
    void put(double real) {
        long long bits;
        memcpy(&bits, &real, sizeof bits);
        add("{\"real\":%lld}", bits);
    }
    void put(const char* text) {
        add("\"");
        for (; *text; ++text) {
            const unsigned char letter = *text;
            letter < ' ' || letter == '"' || letter == '\\' ? add("\\u%04llx", letter)
                                                            : void(push_back(letter));
        }
        add("\"");
    }
    void put(const NanoString& name) { put(name.to_cstring()); }
    void put(Var* var) { var ? add("{\"var\":%lld}", var->ow_id) : add("null"); }
    // A string, a shape or a list.
    template <typename Items, typename = decltype(Items().end())>
    void put(const Items& items) {
        if constexpr (__is_same(decltype(*items.end()), const char&)) {
            put(items.c_str());
        } else {
            add("[");
            for (const auto& item : items) separate(), put(item);
            add("]");
        }
    }
    template <typename... Value>
    void put_all(const Value&... values) {
        add("[");
        ((separate(), put(values)), ...);
        add("]");
    }
    void separate() { add(back() == '[' ? "" : ","); }
};

// What Python shares with each step.
struct Exchange {
    struct Call* call;
    const int64_t* words;
    // Runs another op. Returns the words of its result, or null if it raised.
    const int64_t* (*run_op)(const char* json);
    const char* answer;
};

struct Call {
    Op* op = nullptr;
    Op::Vars owned;
    Json answer;
    Exchange* exchange;

    ~Call() {
        delete op;
        for (Var* var : owned) delete var;
    }

    int64_t word() { return *exchange->words++; }

    // `Value` is a constructor's parameter.
    template <typename Value>
    Value read() {
        Value value{};
        fill(value);
        return value;
    }

    void answer_shapes() {
        answer.add("[");
        for (Var* var : op->outputs()) answer.separate(), answer.put_all(var->shape, var->ns);
        answer.add("]");
    }

    // `pointers` are those of the inputs and then of the outputs.
    template <typename Work>
    void run(const void* const* pointers, Work work) {
        for (Var* var : op->inputs()) var->mem_ptr = const_cast<void*>(*pointers++);
        for (Var* var : op->outputs()) var->mem_ptr = const_cast<void*>(*pointers++);
        work();
        for (Var* var : op->inputs()) var->mem_ptr = nullptr;
        for (Var* var : op->outputs()) var->mem_ptr = nullptr;
        answer_shapes();
    }

  private:
    template <typename Integer, decltype(+Integer() % 2)* = nullptr>
    void fill(Integer& value) {
        value = Integer(word());
    }
    void fill(double& value) { memcpy(&value, exchange->words++, sizeof value); }
    void fill(float& value) { value = read<double>(); }
    void fill(NanoVector& shape) {
        for (int64_t left = word(); left--;) shape.push_back(word());
    }
    void fill(NanoString& name) {
        Text text;
        for (int64_t left = word(); left--;) text.push_back(word());
        name = text.finish();
    }
    void fill(Var*& var) {
        const int64_t id = word();
        const auto shape = read<NanoVector>();
        var = owned.push_back(new Var(shape, read<NanoString>()));
        var->ow_id = id;
    }
    // A string or a vector.
    template <typename Items, typename Item = typename Items::value_type>
    void fill(Items& items) {
        for (int64_t left = word(); left--;) items.push_back(read<Item>());
    }
};

inline thread_local Call* current_call;

class Step {
  public:
    explicit Step(int64_t address) : exchange_(reinterpret_cast<Exchange*>(address)), outer_(current_call) {
        current_call = exchange_->call = exchange_->call ? exchange_->call : new Call;
        current_call->exchange = exchange_;
        current_call->answer.clear();
    }
    ~Step() { current_call = outer_; }
    void finish() { exchange_->answer = current_call->answer.finish(); }

  private:
    Exchange* exchange_;
    Call* outer_;
};

// For the library built with JIT.
template <typename CustomOp>
void jit_run(int64_t exchange, std::initializer_list<const void*> pointers) {
    Step step(exchange);
    current_call->run(pointers.begin(), [] { static_cast<CustomOp*>(current_call->op)->jit_run(); });
    step.finish();
}

enum class Action { construct, run, differentiate, destroy };

// For the library built without JIT.
inline void act(Action action, int64_t exchange, Op* (*construct)(Call&)) {
    Step step(exchange);
    Call& call = *current_call;
    if (action == Action::destroy) return delete &call;
    if (action == Action::construct) {
        const int64_t inputs = call.word();
        Op& op = *(call.op = construct(call));
        for (int64_t i = 0; i < inputs; ++i) op.ow_inputs.push_back(call.owned[i]);
        ::jittor::JK& key = ::jittor::get_jk();
        key.clear();
        if (!op.ow_forwarded.size()) op.infer_shape(), op.jit_prepare(key);
        call.answer.add("[");
        call.answer_shapes();
        call.answer.separate();
        call.answer.put_all(op.ow_forwarded, key.finish(), op.flags.get(NodeFlags::_cpu),
                            op.flags.get(NodeFlags::_cuda));
        call.answer.add("]");
    } else if (action == Action::run) {
        call.run(reinterpret_cast<const void* const*>(call.exchange->words), [&] { call.op->run(); });
    } else {
        Var* out = call.op->output(call.word());
        const int index = call.word();
        Var* dout = call.read<Var*>();
        call.answer.put(call.op->grad(out, dout, call.op->input(index), index).ptr);
    }
    step.finish();
}

}  // namespace ow::jittor
