# dx/dt = -x + max(b + alpha x - beta sum(x), 0). Nothing is learned.
# With 1 < alpha < 1 + beta one unit wins. trajectory_energy is the Lyapunov function.
model: {type: winner_take_all, size: 5, b: [1, 0.8, 0.6, 0.4, 0.2], alpha: 1.5, beta: 1}
dynamics: {integrator: {type: euler, dt: 0.01}, duration: 100}
