"""From vector IR to `tl.vmi.*` TIR: legalization, maths expansions, instruction selection and scheduling."""
