package provider

import (
	"context"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"terraform-provider-fabricmgr/internal/api"
)

// A node, with some of its GPUs after a colon.
var gpuPattern = regexp.MustCompile(`^[A-Za-z0-9._-]+(:[0-9]{1,2}(,[0-9]{1,2})*)?$`)

func selectors(specs []string, group string) []api.Selector {
	found := make([]api.Selector, 0, len(specs))
	for _, spec := range specs {
		node, indices, _ := strings.Cut(spec, ":")
		selector := api.Selector{Node: node, Group: group}
		for text := range strings.FieldsFuncSeq(indices, func(r rune) bool { return r == ',' }) {
			index, _ := strconv.Atoi(text)
			selector.Indices = append(selector.Indices, index)
		}
		found = append(found, selector)
	}
	return found
}

// holding is a tenant's GPUs as one allocation sees them.
type holding struct {
	tenant api.Tenant
	// own are the allocation's GPUs. The others are in another group, came by a reservation, or are being replaced.
	own, others []api.Selector
	// crowded is true if some of the others are in the allocation's group.
	crowded  bool
	nodes    map[string][]int // each node's GPUs, by its name in lower case
	rackSize int
}

func readHolding(ctx context.Context, client *api.Client, name, group string) (holding, error) {
	h := holding{nodes: map[string][]int{}}
	if err := client.Get(ctx, api.Path("tenants", name), nil, &h.tenant); err != nil {
		return h, err
	}
	reservations, err := api.List[api.Reservation](ctx, client, "/reservations", url.Values{"tenant": {name}, "state": {"active"}})
	if err != nil {
		return h, err
	}
	for _, rack := range h.tenant.Racks {
		gpus, err := api.List[api.Gpu](ctx, client, "/gpus", url.Values{"rack": {rack}})
		if err != nil {
			return h, err
		}
		h.rackSize = max(h.rackSize, len(gpus))
		for _, gpu := range gpus {
			node := strings.ToLower(gpu.Node)
			h.nodes[node] = append(h.nodes[node], gpu.Index)
		}
	}
	apart := h.each(h.tenant.Retiring)
	for _, reservation := range reservations {
		maps.Copy(apart, h.each(reservation.Gpus))
	}
	groups := map[api.Gpu]string{}
	for name, members := range h.tenant.Groups {
		for gpu := range h.each(members) {
			groups[gpu] = name
		}
	}
	for _, held := range h.tenant.Gpus {
		for _, index := range held.Indices {
			gpu := api.Gpu{Node: strings.ToLower(held.Node), Index: index}
			inGroup := strings.EqualFold(groups[gpu], group)
			if inGroup && !apart[gpu] {
				h.own = with(h.own, held.Node, index, groups[gpu])
			} else {
				h.others, h.crowded = with(h.others, held.Node, index, groups[gpu]), h.crowded || inGroup
			}
		}
	}
	return h, nil
}

func with(all []api.Selector, node string, index int, group string) []api.Selector {
	if last := len(all) - 1; last >= 0 && all[last].Node == node && all[last].Group == group {
		all[last].Indices = append(all[last].Indices, index)
		return all
	}
	return append(all, api.Selector{Node: node, Indices: []int{index}, Group: group})
}

// each gives the GPUs that selectors name. A whole node that the tenant is not on counts as one that cannot exist.
func (h holding) each(all []api.Selector) map[api.Gpu]bool {
	found := map[api.Gpu]bool{}
	for _, selector := range all {
		node, indices := strings.ToLower(selector.Node), selector.Indices
		if indices == nil {
			indices = h.nodes[node]
		}
		if indices == nil {
			indices = []int{-1}
		}
		for _, index := range indices {
			found[api.Gpu{Node: node, Index: index}] = true
		}
	}
	return found
}

func (h holding) count() int { return len(h.each(h.own)) }

// spell gives the allocation's GPUs: as they were written if that is still true, and otherwise a node each.
func (h holding) spell(written []string) []string {
	if len(written) > 0 && maps.Equal(h.each(selectors(written, "")), h.each(h.own)) {
		return written
	}
	specs := make([]string, 0, len(h.own))
	for _, selector := range h.own {
		spec, separator := selector.Node, ":"
		if len(selector.Indices) < len(h.nodes[strings.ToLower(selector.Node)]) {
			for _, index := range selector.Indices {
				spec, separator = spec+separator+strconv.Itoa(index), ","
			}
		}
		specs = append(specs, spec)
	}
	return specs
}

// last gives that many of the allocation's GPUs, from its last nodes.
func (h holding) last(count int) []api.Selector {
	var found []api.Selector
	for _, selector := range slices.Backward(h.own) {
		if taken := min(count, len(selector.Indices)); taken > 0 {
			found = append(found, api.Selector{Node: selector.Node, Indices: selector.Indices[len(selector.Indices)-taken:]})
			count -= taken
		}
	}
	return found
}
