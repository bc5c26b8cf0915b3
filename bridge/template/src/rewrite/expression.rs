//! Rewrites expressions.

use std::collections::HashSet;

use minijinja::{
    Value,
    machinery::{
        Span,
        ast::{self, BinOpKind, CallArg, CompareOpKind, Expr, Spanned, UnaryOpKind},
    },
};

use super::operators::{
    CALCULATE, COMPARE, NEGATE, NOT, SLICEABLE, comparisons, constant, filter, is_arithmetic,
    is_literal,
};
use crate::{
    arithmetic::Operator,
    compare::{Comparison, Literal},
    context::Needs,
    limits::MAX_NESTING,
    scope::PAYLOAD_BYTES,
};

/// The names that a template has assigned so far.
pub type Locals<'a> = HashSet<&'a str>;
/// Looks at one expression of the original, and returns the mistake in it.
pub type Inspect = fn(&Expr, &Locals) -> Option<String>;

/// What depends on where a source is used.
#[derive(Clone, Copy, Default)]
pub struct Rules {
    pub allows_secrets: bool,
    pub is_topic: bool,
}

pub struct Rewriter<'a> {
    inspect: Inspect,
    pub(super) rules: Rules,
    pub needs: Needs,
    /// Whether the `{{ }}` tag at hand has read no variable but those that hold topics.
    pub(super) reads_only_topics: bool,
    pub(super) locals: Locals<'a>,
    depth: usize,
    /// The first mistake, and its offset in the source.
    pub mistake: Option<(String, usize)>,
}

/// `copy!(node, Kind { field: value })` is a new node of that kind with the span of `node`.
macro_rules! copy {
    ($node:ident, $kind:ident $fields:tt) => {
        Spanned::new(ast::$kind $fields, $node.span())
    };
}
pub(super) use copy;

impl<'a> Rewriter<'a> {
    pub fn new(inspect: Inspect, rules: Rules) -> Self {
        Self {
            inspect,
            rules,
            needs: Needs::default(),
            reads_only_topics: false,
            locals: Locals::new(),
            depth: 0,
            mistake: None,
        }
    }

    pub fn expr(&mut self, expr: &Expr<'a>) -> Expr<'a> {
        self.nested(expr, Self::operation)
    }

    fn nested(
        &mut self,
        expr: &Expr<'a>,
        rewrite: fn(&mut Self, &Expr<'a>) -> Expr<'a>,
    ) -> Expr<'a> {
        if self.depth == MAX_NESTING {
            self.report(format!("it is nested over {MAX_NESTING} levels deep"), expr);
            return constant(Value::UNDEFINED, expr.span());
        }
        self.depth += 1;
        let rewritten = rewrite(self, expr);
        self.depth -= 1;
        if let Some(mistake) = (self.inspect)(expr, &self.locals) {
            self.report(mistake, expr);
        }
        rewritten
    }

    pub(super) fn report(&mut self, mistake: String, expr: &Expr) {
        self.mistake
            .get_or_insert((mistake, expr.span().start_offset as usize));
    }

    fn operation(&mut self, expr: &Expr<'a>) -> Expr<'a> {
        let span = expr.span();
        if let Some((first, rest)) = comparisons(expr) {
            return self.compare(first, &rest, span);
        }
        match expr {
            Expr::Var(n) => {
                self.note_variable(n.id, expr);
                Expr::Var(copy!(n, Var { id: n.id }))
            }
            Expr::Const(n) => constant(n.value.clone(), span),
            Expr::UnaryOp(n) => match (&n.op, expr.as_const()) {
                (UnaryOpKind::Not, _) => self.nested(&n.expr, Self::not),
                (UnaryOpKind::Neg, Some(number)) if matches!(n.expr, Expr::Const(_)) => {
                    constant(number, span)
                }
                (UnaryOpKind::Neg, _) => filter(NEGATE, self.expr(&n.expr), Vec::new(), span),
            },
            Expr::BinOp(n) if is_arithmetic(n) => {
                let left = self.expr(&n.left);
                let operator = constant(Value::from_object(Operator(n.op)), span);
                filter(CALCULATE, left, vec![operator, self.expr(&n.right)], span)
            }
            Expr::BinOp(n) => Expr::BinOp(copy!(
                n,
                BinOp {
                    op: n.op,
                    left: self.expr(&n.left),
                    right: self.expr(&n.right)
                }
            )),
            Expr::Compare(_) => unreachable!("a chain of comparisons was rewritten above"),
            Expr::IfExpr(n) => Expr::IfExpr(copy!(
                n,
                IfExpr {
                    true_expr: self.expr(&n.true_expr),
                    test_expr: self.expr(&n.test_expr),
                    false_expr: self.optional(&n.false_expr),
                }
            )),
            Expr::Filter(n) => Expr::Filter(copy!(
                n,
                Filter {
                    name: n.name,
                    expr: self.input(n),
                    args: self.arguments(&n.args)
                }
            )),
            Expr::Test(n) => Expr::Test(copy!(
                n,
                Test {
                    name: n.name,
                    expr: self.expr(&n.expr),
                    args: self.arguments(&n.args)
                }
            )),
            Expr::GetAttr(n) => Expr::GetAttr(copy!(
                n,
                GetAttr {
                    expr: self.expr(&n.expr),
                    name: n.name
                }
            )),
            Expr::GetItem(n) => Expr::GetItem(copy!(
                n,
                GetItem {
                    expr: self.expr(&n.expr),
                    subscript_expr: self.expr(&n.subscript_expr)
                }
            )),
            Expr::Slice(n) => Expr::Slice(copy!(
                n,
                Slice {
                    expr: filter(SLICEABLE, self.expr(&n.expr), Vec::new(), span),
                    start: self.optional(&n.start),
                    stop: self.optional(&n.stop),
                    step: self.optional(&n.step),
                }
            )),
            Expr::Call(n) => self
                .lookup(n, expr)
                .unwrap_or_else(|| Expr::Call(self.call(n))),
            Expr::List(n) => Expr::List(copy!(
                n,
                List {
                    items: self.all(&n.items)
                }
            )),
            Expr::Tuple(n) => Expr::Tuple(copy!(
                n,
                Tuple {
                    items: self.all(&n.items)
                }
            )),
            Expr::Map(n) => Expr::Map(copy!(
                n,
                Map {
                    keys: self.all(&n.keys),
                    values: self.all(&n.values)
                }
            )),
        }
    }

    /// A filter's input. `payload | base64_encode` gets the bytes that came, even if they happen to spell JSON.
    fn input(&mut self, filter: &ast::Filter<'a>) -> Option<Expr<'a>> {
        match &filter.expr {
            Some(Expr::Var(n))
                if filter.name == "base64_encode"
                    && n.id == "payload"
                    && !self.locals.contains(n.id) =>
            {
                self.reads_only_topics = false;
                Some(Expr::Var(copy!(n, Var { id: PAYLOAD_BYTES })))
            }
            other => self.optional(other),
        }
    }

    fn compare(
        &mut self,
        first: &Expr<'a>,
        rest: &[(CompareOpKind, &Expr<'a>)],
        span: Span,
    ) -> Expr<'a> {
        let input = self.expr(first);
        let mut left = first;
        let mut arguments = Vec::new();
        for &(operator, right) in rest {
            let literal = match (is_literal(left), is_literal(right)) {
                (_, true) => Literal::Right,
                (true, false) => Literal::Left,
                (false, false) => Literal::Neither,
            };
            arguments.push(constant(
                Value::from_object(Comparison { operator, literal }),
                span,
            ));
            arguments.push(self.expr(right));
            left = right;
        }
        filter(COMPARE, input, arguments, span)
    }

    /// `not expr`. It moves inside `and` and `or`, so that it meets each unknown comparison, which stays unknown.
    fn not(&mut self, expr: &Expr<'a>) -> Expr<'a> {
        match expr {
            Expr::BinOp(n) if matches!(n.op, BinOpKind::ScAnd | BinOpKind::ScOr) => {
                Expr::BinOp(copy!(
                    n,
                    BinOp {
                        op: if matches!(n.op, BinOpKind::ScAnd) {
                            BinOpKind::ScOr
                        } else {
                            BinOpKind::ScAnd
                        },
                        left: self.nested(&n.left, Self::not),
                        right: self.nested(&n.right, Self::not),
                    }
                ))
            }
            _ if matches!(expr, Expr::UnaryOp(_)) || comparisons(expr).is_some() => {
                filter(NOT, self.operation(expr), Vec::new(), expr.span())
            }
            _ => Expr::UnaryOp(copy!(
                expr,
                UnaryOp {
                    op: UnaryOpKind::Not,
                    expr: self.operation(expr)
                }
            )),
        }
    }

    pub(super) fn call(&mut self, n: &Spanned<ast::Call<'a>>) -> Spanned<ast::Call<'a>> {
        let expr = match &n.expr {
            // A method is no field, so it is not inspected as one.
            Expr::GetAttr(_) => self.operation(&n.expr),
            other => self.expr(other),
        };
        copy!(
            n,
            Call {
                expr,
                args: self.arguments(&n.args)
            }
        )
    }

    fn arguments(&mut self, arguments: &[CallArg<'a>]) -> Vec<CallArg<'a>> {
        let rewrite = |argument: &CallArg<'a>| match argument {
            CallArg::Pos(value) => CallArg::Pos(self.expr(value)),
            CallArg::Kwarg(name, value) => CallArg::Kwarg(name, self.expr(value)),
            CallArg::PosSplat(values) => CallArg::PosSplat(self.expr(values)),
            CallArg::KwargSplat(values) => CallArg::KwargSplat(self.expr(values)),
        };
        arguments.iter().map(rewrite).collect()
    }

    pub(super) fn optional(&mut self, expr: &Option<Expr<'a>>) -> Option<Expr<'a>> {
        expr.as_ref().map(|expr| self.expr(expr))
    }

    pub(super) fn all(&mut self, exprs: &[Expr<'a>]) -> Vec<Expr<'a>> {
        exprs.iter().map(|expr| self.expr(expr)).collect()
    }
}
