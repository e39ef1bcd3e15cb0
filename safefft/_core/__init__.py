"""What every op shares: arguments, eps, autograd, and the ways into torch's compilers."""
