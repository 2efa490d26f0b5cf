# The default study of `invar ablate`: the quickstart's method, with one part changed at a time.
# Give it a corpus of another robot with --unseen. See docs/ablations.md.
base: quickstart

pretrain:
  validation: {pairs: 0}

ablate:
  teraflops: 30
  variants:
    quickstart:
    patch-loss: {base: quickstart, loss: {foreground: null, patch: {}}}
    no-compositing: {base: quickstart, views: {compositing: null}}
    no-lora: {base: quickstart, adapters: null, optim: {lr: 4.0e-5}}
