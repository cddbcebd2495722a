package api

import "time"

// Selector names GPUs of one node: all of them, unless Indices says which.
type Selector struct {
	Node    string `json:"node"`
	Indices []int  `json:"indices,omitempty"`
	Group   string `json:"group,omitempty"`
}

// Qos overrides a subnet's settings for one tenant's PKey.
type Qos struct {
	MtuKib       *int64   `json:"mtu_kib,omitempty" tfsdk:"mtu_kib"`
	RateGbps     *float64 `json:"rate_gbps,omitempty" tfsdk:"rate_gbps"`
	ServiceLevel *int64   `json:"service_level,omitempty" tfsdk:"service_level"`
}

// TenantFields are those that a request can set.
type TenantFields struct {
	Description  string            `json:"description" tfsdk:"description"`
	Labels       map[string]string `json:"labels" tfsdk:"labels"`
	PkeyPolicy   *string           `json:"pkey_policy" tfsdk:"pkey_policy"`
	GpuLimit     *int64            `json:"gpu_limit" tfsdk:"gpu_limit"`
	Services     []string          `json:"services" tfsdk:"services"`
	Qos          *Qos              `json:"qos" tfsdk:"qos"`
	Sharp        *bool             `json:"sharp" tfsdk:"sharp"`
	Repair       string            `json:"repair" tfsdk:"repair"`
	RepairGraceS int64             `json:"repair_grace_s" tfsdk:"repair_grace_s"`
}

// Tenant is a tenant with what it holds.
type Tenant struct {
	TenantFields
	ID     int64                 `json:"id"`
	Name   string                `json:"name"`
	Etag   string                `json:"etag"`
	Gpus   []Selector            `json:"gpus"`
	Groups map[string][]Selector `json:"groups"`
	Hosts  []string              `json:"hosts"`
	Racks  []string              `json:"racks"`
	// Retiring are failed trays for which a spare has already joined.
	Retiring []Selector `json:"retiring"`
}

// Gpu is one row of the list of GPUs.
type Gpu struct {
	Node  string `json:"node"`
	Index int    `json:"index"`
}

// Reservation books trays for a period.
type Reservation struct {
	ID       int64      `json:"id"`
	Tenant   string     `json:"tenant"`
	State    string     `json:"state"`
	Gpus     []Selector `json:"gpus"`
	StartsAt time.Time  `json:"starts_at"`
	EndsAt   time.Time  `json:"ends_at"`
	EndedAt  *time.Time `json:"ended_at"`
	AtEnd    string     `json:"at_end"`
	Warnings []string   `json:"warnings"`
}

// Token is a bearer token. Only the answer that issues it holds its secret.
type Token struct {
	ID        int64      `json:"id"`
	Name      string     `json:"name"`
	Role      string     `json:"role"`
	Tenant    *string    `json:"tenant"`
	ExpiresAt *time.Time `json:"expires_at"`
	Secret    string     `json:"token"`
}
