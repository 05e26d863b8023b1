package schedule

import (
	"cmp"
	"slices"
	"sync"
	"time"
)

// savings is for how long a reading may run into debt, so that a few costly ones in a row do not make it wait.
const savings = 10 * time.Second

// A Budget is the part of one core that all readings share. Each kind of reading has an [Account], and waits while that is in debt.
type Budget struct {
	share float64

	mu       sync.Mutex
	accounts []*Account
}

// NewBudget returns a budget of a share of one core, from 0 to 1.
func NewBudget(share float64) *Budget { return &Budget{share: share} }

// An Account is the CPU time that one kind of reading has used, and that the budget has not paid for yet.
type Account struct {
	budget *Budget
	debt   time.Duration
}

// NewAccount opens an account.
func (b *Budget) NewAccount() *Account {
	b.mu.Lock()
	defer b.mu.Unlock()
	account := &Account{budget: b}
	b.accounts = append(b.accounts, account)
	return account
}

// mostForOne is what one account can get in a time: a third of the budget.
func (b *Budget) mostForOne(elapsed time.Duration) time.Duration {
	return time.Duration(b.share * float64(elapsed) / 3)
}

// pay shares out what a time has earned. The smallest debts come first, so a cheap reading
// never waits for a costly one. Each takes at most half of what is left, so none starves.
func (b *Budget) pay(elapsed time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	slices.SortFunc(b.accounts, func(x, y *Account) int { return cmp.Compare(x.debt, y.debt) })
	left := time.Duration(b.share * float64(elapsed))
	for _, account := range b.accounts {
		paid := min(account.debt, b.mostForOne(elapsed), left/2)
		account.debt -= paid
		left -= paid
	}
}

func (a *Account) spend(cost time.Duration) {
	a.budget.mu.Lock()
	defer a.budget.mu.Unlock()
	a.debt += cost
}

func (a *Account) canSpend() bool {
	a.budget.mu.Lock()
	defer a.budget.mu.Unlock()
	return a.debt <= a.budget.mostForOne(savings)
}
