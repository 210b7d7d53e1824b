"""A slow decoder of the standard mode that follows docs/twc-format.md, and shares no code with ours."""

from itertools import pairwise

import numpy as np

F = np.float32
GAP, TOP = F(1 / 128), F(3.140625)


class Reader:
    def __init__(self, packet, tables):
        self.rest, self.tables = packet, tables.tolist()
        self.code, self.range = self.take(7), 1 << 56

    def take(self, count):
        taken, self.rest = self.rest[:count], self.rest[count:]
        return int.from_bytes(taken.ljust(count, b"\0"))

    def position(self, bits):
        self.unit = self.range >> bits
        self.code = min(self.code, (self.unit << bits) - 1)
        return self.code // self.unit

    def narrow(self, start, end):
        self.code, self.range = self.code - start * self.unit, (end - start) * self.unit
        if self.range <= 1 << 24:
            self.code, self.range = self.code << 32 | self.take(4), self.range << 32

    def bits(self, count):
        value = self.position(count)
        self.narrow(value, value + 1)
        return value

    def symbol(self, table):
        at = self.position(15)
        for symbol, (start, end) in enumerate(pairwise(self.tables[table])):
            if at < end:
                self.narrow(start, end)
                return symbol
        raise AssertionError("a table does not end at 32768")

    def field(self, table, low=0):
        return self.symbol(table) << low | self.bits(low)

    def signed(self, table, low=0):
        size = self.symbol(table)
        if size == 15:
            length = self.bits(4)
            size += (1 << length) + self.bits(length) - 1
        size = size << low | self.bits(low)
        return -size if size and self.bits(1) else size


def class_mean(number):
    return F((1, 1.125, 1.25, 1.4375, 1.5625, 1.75)[number % 6] * 2.0 ** (number // 6 - 6))


def octaves(values):
    return (values.view(np.int32) - (127 << 23)).astype(F) * F(2**-23)


def read_pulses(reader, model, voiced, lag, scale):
    declared, rates = class_mean(6 * scale + 12), model["member_rates"]
    floors = model["member_floors"] + F(0.125) * declared
    means = declared + floors
    origin, state, pulses = octaves(means), 0, []
    weights, rbf_weights = model["member_weights"][voiced], model["rbf_weights"][voiced]
    for n in range(model["samples"]):
        votes = octaves(means) - origin
        d = np.square(votes[:5, None] * model["rbf_gains"] - model["rbf_centres"])
        neurons = np.square(np.maximum((F(1) - d[4]) - ((d[0] + d[1]) + (d[2] + d[3])), F(0)))
        t = votes * weights + neurons * rbf_weights
        verdict = ((t[0] + t[4]) + (t[2] + t[6])) + ((t[1] + t[5]) + (t[3] + t[7]))
        number = min(max(int(verdict * F(6) + F(6 * scale + 12.5)), 0), 125)
        low, odd = max(number // 6 - 8, 0), state >> 1 & 1
        index = reader.signed(104 + 2 * (number if number < 54 else 54 + number % 6) + odd, low)
        pulse = F(2 * index - odd * np.sign(index))
        state = (state << 1 | (index ^ state ^ state >> 2) & 1) & 7

        error = min(abs(pulse) * (F(1) / class_mean(number)), F(4)) - F(1)
        weights = weights + error * (votes * model["member_adaptation"])
        rbf_weights = rbf_weights + error * (neurons * model["rbf_adaptation"])
        size, delta = abs(pulse), abs(pulse - (pulses[-1] if n else F(0)))
        pulses.append(pulse)
        echo, at = declared, n + 1 - lag
        if voiced and at >= 1:
            echo = ((abs(pulses[at - 1]) + abs(pulses[at + 1])) + abs(pulses[at]) * F(2)) * F(0.25)
        heard = np.array((size, size, delta, delta, size, size, echo, F(2) * declared), F)
        means = (means * (F(1) - rates) + floors * rates) + heard * rates
    return np.array(pulses, F)


def place_lsf(model, remembered, indices, noise):
    order, expected = model["order"], np.zeros(16, F)
    for i in range(order):
        expected += remembered[i] * model["lsf_memory"][i]
    expected = (remembered if noise else expected) + model["lsf_mean"]
    gaps = np.maximum(np.diff(np.array([0, *expected[:order], TOP], F)), GAP)
    steps, lsf = model["lsf_step"] / np.sqrt(F(1) / gaps[:-1] + F(1) / gaps[1:]), [F(0)]
    for i in range(order):
        move = F(indices[i]) * steps[i]
        lsf.append(min(max(expected[i] + move, lsf[-1] + GAP), TOP - F(order - i) * GAP))
        expected += move * model["lsf_chain"][i]
    return np.array(lsf[1:], F)


def to_lpc(lsf):
    halves = np.zeros((2, 19))
    halves[:, 2:4] = (1, 1), (1, -1)
    for i, value in enumerate(lsf.tolist()):
        angle, sine, half = value - np.pi / 2, 1.0, halves[i % 2]
        for n in (12, 10, 8, 6, 4, 2):
            sine = 1 - angle * angle * (1 / (n * (n + 1))) * sine
        half[3:] += 2 * angle * sine * half[2:-1] + half[1:-2]
    return np.pad((-0.5 * halves.sum(0)[3 : 3 + len(lsf)]).astype(F), (0, 16 - len(lsf)))


def decode(model, packets):
    samples, order, decoded = model["samples"], model["order"], []
    output, remembered, seed = [F(0)] * 480, np.zeros(16, F), 0
    for packet in packets:
        reader = Reader(packet, model["tables"])
        head = reader.field(0)
        kind, recovery = head % 4, head // 4 % 2
        if recovery or not packet:
            output, remembered, seed = [F(0)] * 480, np.zeros(16, F), 0
        if not packet:
            decoded += [F(0)] * samples
            continue
        step, indices = reader.field(2 if kind else 1, 2), []
        for i in range(order):
            context = 5 if recovery else 4 if kind == 0 else min((sum(map(abs, indices[-4:])) + 1) // 2, 3)
            indices.append(reader.signed(8 + 16 * context + i))
        lag, taps = int(model["least_lag"]), np.zeros(5, F)
        if kind >= 2:
            lag += reader.field(3, int(model["lag_low_bits"]))
            taps = model["pitch_filters"][16 * (kind - 2) + reader.field(2 + kind)]
        if kind:
            pulses = read_pulses(reader, model, int(kind >= 2), lag, reader.field(6 + (kind >= 2)))
        else:
            pulses = np.zeros(samples, F)
            for n in range(samples):
                seed = (seed * 1664525 + 1013904223) % 2**32
                pulses[n] = ((seed >> 16) - 32768) / 32768

        lsf = place_lsf(model, remembered, indices, kind == 0)
        remembered[:order], lpc = lsf - model["lsf_mean"][:order], to_lpc(lsf)
        short = [output[n] - pitch(output, n, lag, taps) for n in range(464, 480)]
        for n, excitation in enumerate(F((1, 1.25, 1.625)[step % 3] * 2.0 ** (step // 3 - 20)) * pulses):
            value = excitation + F(2**-60)
            for k in range(15, -1, -1):
                value += lpc[k] * short[-1 - k]
            short.append(min(max(value, F(-8)), F(8)))
            output.append(min(max(short[-1] + pitch(output, 480 + n, lag, taps), F(-2)), F(2)))
        decoded += output[480:]
        output = output[-480:]
    return np.array(decoded, F)


def pitch(output, n, lag, taps):
    value = F(0)
    for j in range(5):
        value += taps[j] * output[n - lag - 2 + j]
    return value
