//! Reductions, and users' operators.

use smallvec::SmallVec;

use super::*;
use crate::abi::op::{BuiltIn, Op, UserFunction};
use crate::wire::Kind;

/// The arguments that all reductions have.
#[derive(Clone, Copy)]
struct Reduction {
    send: Address,
    recv: Address,
    datatype: Handle<Datatype>,
    op: Handle<Op>,
}

impl Reduction {
    #[inline(always)]
    fn start(self, comm: &CommObject, kind: Kind, root: c_int, count: impl Integer) -> Started {
        if comm.is_inter() && matches!(kind, Kind::Reduce | Kind::Allreduce) {
            let count =
                if root == PROC_NULL { 0 } else { count.length(Class::Count, "the count")? };
            return self.start_across(
                comm,
                (kind == Kind::Reduce).then_some(root),
                count,
                0..count,
            );
        }
        let root = comm.intra()?.root(root)?;
        let (mut loan, items) = (Loan::default(), |at| Items::new(at, count, self.datatype));
        let (input, output) = if kind == Kind::Reduce && comm.rank() != root {
            (loan.input(&[items(self.send)?])?, Region::EMPTY)
        } else if self.send == Address::IN_PLACE {
            let both = loan.update(&[items(self.recv)?])?;
            (both, both)
        } else if kind == Kind::Exscan && comm.rank() == 0 {
            // This rank gets no result, and need not have room for one.
            let input = loan.input(&[items(self.send)?])?;
            (input, input)
        } else {
            distinct(loan.input(&[items(self.send)?])?, loan.output(&[items(self.recv)?])?)?
        };
        let call = Call { root, ..self.call(kind, input, output, &mut loan)? };
        start_collective(comm, loan, call)
    }

    /// Rank `r` gets `count_of(r)` values.
    #[inline(always)]
    fn start_scatter(self, comm: &CommObject, count_of: impl Fn(usize) -> i64) -> Started {
        let mut counts = SmallVec::<[usize; 32]>::new();
        for rank in 0..comm.local.len() {
            counts.push(natural(count_of(rank), Class::Count, "a count")?);
        }
        let total = counts.iter().fold(0, |total: usize, &count| total.saturating_add(count));
        if comm.is_inter() {
            let (before, own) = counts.split_at(comm.rank() - comm.local.start);
            let first: usize = before.iter().sum();
            return self.start_across(comm, None, total, first..first + own[0]);
        }
        let mut loan = Loan::default();
        let input = match self.send {
            Address::IN_PLACE => loan.copy(&[Items::counted(self.recv, total, self.datatype)?])?,
            _ => loan.input(&[Items::counted(self.send, total, self.datatype)?])?,
        };
        let own = Items::counted(self.recv, counts[comm.rank()], self.datatype)?;
        let (input, output) = distinct(input, loan.output(&[own])?)?;
        let call = self.call(Kind::ReduceScatter, input, output, &mut loan)?;
        let elements_per_value = own.layout.size / call.element.size;
        counts.iter_mut().for_each(|count| *count *= elements_per_value);
        start_collective(comm, loan, comm.check_reduce_scatter(call, Some(&counts))?)
    }

    fn start_across(
        self,
        comm: &CommObject,
        root: Option<c_int>,
        count: usize,
        wanted: std::ops::Range<usize>,
    ) -> Started {
        across::reduce(
            comm,
            root,
            [self.send, self.recv],
            (count, wanted),
            (self.datatype, self.op),
        )
    }

    #[inline(always)]
    fn call(self, kind: Kind, input: Region, output: Region, loan: &mut Loan) -> Result<Call> {
        let (element, reducer) = self.op.get()?.reducer(self.datatype, loan)?;
        Ok(Call { reducer: Some(reducer), ..Call::new(kind, element, input, output) })
    }
}

macro_rules! unrooted {
    ($($name:ident $twin:ident,)*) => {$(
        export_collective!(
            #[nonblocking($twin, comm)]
            fn $name(
                send: Address,
                recv: Address,
                count: Count,
                datatype: Handle<Datatype>,
                op: Handle<Op>,
                comm: Handle<Comm>,
            ) -> Started {
                Reduction { send, recv, datatype, op }.start(comm.get()?, Kind::$name, 0, count)
            }
        );
    )*};
}

unrooted! { Allreduce Iallreduce, Scan Iscan, Exscan Iexscan, }

export_collective!(
    #[nonblocking(Ireduce, comm)]
    fn Reduce(
        send: Address,
        recv: Address,
        count: Count,
        datatype: Handle<Datatype>,
        op: Handle<Op>,
        root: c_int,
        comm: Handle<Comm>,
    ) -> Started {
        Reduction { send, recv, datatype, op }.start(comm.get()?, Kind::Reduce, root, count)
    }

    #[nonblocking(Ireduce_scatter_block, comm)]
    fn Reduce_scatter_block(
        send: Address,
        recv: Address,
        count: Count,
        datatype: Handle<Datatype>,
        op: Handle<Op>,
        comm: Handle<Comm>,
    ) -> Started {
        Reduction { send, recv, datatype, op }
            .start_scatter(comm.get()?, |_| Into::<i64>::into(count))
    }

    #[nonblocking(Ireduce_scatter, comm)]
    fn Reduce_scatter(
        send: Address,
        recv: Address,
        counts: Array<Count>,
        datatype: Handle<Datatype>,
        op: Handle<Op>,
        comm: Handle<Comm>,
    ) -> Started {
        let comm = comm.get()?;
        let counts = counts.read(comm.local.len())?;
        Reduction { send, recv, datatype, op }
            .start_scatter(comm, |rank| Into::<i64>::into(counts[rank]))
    }
);

export_counted!(
    fn Reduce_local(
        left: Address,
        right: Address,
        count: Count,
        datatype: Handle<Datatype>,
        op: Handle<Op>,
    ) -> Result {
        let mut loan = Loan::default();
        let left = loan.input(&[Items::new(left, count, datatype)?])?;
        let right = loan.update(&[Items::new(right, count, datatype)?])?;
        let (left, right) = distinct(left, right)?;
        let (_, reducer) = op.get()?.reducer(datatype, &mut loan)?;
        reducer.combine(right, left, right);
        loan.settle();
        Ok(())
    }

    fn Op_create(function: Option<UserFunction>, commutes: c_int, op: New<Op>) -> Result {
        op.create(Op::User { function: function.expect("it was checked"), commutes: commutes != 0 })
    }
);

export!(
    fn Op_free(op: Out<Handle<Op>>) -> Result {
        op.release()
    }

    fn Op_commutative(op: Handle<Op>, flag: Out<c_int>) -> Result {
        flag.set(c_int::from(match *op.get()? {
            Op::BuiltIn(op) => !matches!(op, BuiltIn::Replace | BuiltIn::NoOp),
            Op::User { commutes, .. } => commutes,
        }))
    }
);
